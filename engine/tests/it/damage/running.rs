//! Damage that shows only once a model runs costs no more than the request that meets it.

use lf_engine::Error;
use lf_engine::device::gpu::{self, Layout};
use lf_engine::device::{Bytes, CacheFormat};
use lf_engine::draft::{Chain, DraftSettings, ModelDrafter};
use lf_engine::gguf::Gguf;
use lf_engine::model::{Model, Options, Token};
use lf_engine::sampling::Sampling;
use lf_engine::scheduler::{Request, Scheduler};

use crate::common::{VOCABULARY, cpu, gguf, model_bytes, options};
use crate::scheduling::{alone, request, scheduler};

const POISON: Token = 5;

/// The model, with no numbers in the embedding of [`POISON`].
fn poisoned(name: &str) -> Gguf {
    let mut gguf = gguf(name);
    let table = gguf.tensors["token_embd.weight"].clone();
    let (mut bytes, row) = (table.bytes.to_vec(), table.row(0).len());
    bytes[POISON as usize * row..][..row].fill(0xff);
    gguf.tensors.entry("output.weight".into()).or_insert(table);
    gguf.tensors.get_mut("token_embd.weight").unwrap().bytes = Bytes::new(bytes);
    gguf
}

fn greedy(prompt: &[Token], max_tokens: usize) -> Request {
    Request { reuse: false, ..request(prompt, max_tokens, Sampling::GREEDY) }
}

#[test]
#[cfg(unix)]
fn a_model_outlasts_a_change_to_its_file_or_names_it() {
    let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), model_bytes("qwen35"));
    let load = |gguf, leaves_file| Model::load(&gguf, cpu().unwrap(), Options { leaves_file, ..options(1, 8) });
    for len in [bytes.len(), 0] {
        std::fs::write(&file, &bytes).unwrap();
        file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
        let [mut reads, mut left] = [false, true].map(|it| load(Gguf::open(file.path()).unwrap(), it).unwrap());
        let expected = reads.feed(0, &[1, 2, 3]).unwrap().to_vec();
        std::fs::write(&file, vec![0; len]).unwrap();
        assert_eq!(left.feed(0, &[1, 2, 3]).unwrap(), expected);
        assert!(reads.feed(0, &[4]).unwrap_err().to_string().contains("changed while it was in use"));
    }
}

#[test]
fn values_that_are_not_finite_fail_one_request() {
    let (f16, q8) = (CacheFormat::F16, CacheFormat::Q8_0);
    for (device, cache) in
        [(cpu(), [q8, f16]), (gpu::emulated(Layout::Nvidia), [q8, f16]), (gpu::emulated(Layout::Rdna4), [f16, q8])]
    {
        let model = Model::load(&poisoned("qwen35"), device.unwrap(), Options { cache, ..options(2, 16) }).unwrap();
        let mut scheduler = Scheduler::new(model, Box::new(Chain::default()));
        let expected = scheduler.complete(greedy(&[1, 2], 3), Vec::new()).unwrap().0;
        // Each slot fails in turn, while the other is in the middle of a reply.
        for _ in 0..2 {
            scheduler.start(greedy(&[1, 2], 3), Vec::new());
            scheduler.step();
            scheduler.start(greedy(&[1, 2, 3, 4, 6, POISON, 7], 3), Vec::new());
            assert!(matches!(scheduler.step()[..], [(_, Err(Error::NotFinite))]));
            assert!(matches!(&scheduler.step()[..], [(reply, Ok(_))] if *reply == expected));
        }
    }
}

#[test]
fn a_draft_model_that_fails_costs_only_drafts() {
    let settings = DraftSettings { longest: 2, min_probability: 0.0, sampled: false };
    let device = gpu::emulated(Layout::Rdna4).unwrap();
    let model = Model::load(&poisoned("qwen3"), device, Options { rollback: 2, ..options(1, 8) }).unwrap();
    let mut scheduler = scheduler("qwen3", &cpu, options(1, 8), ModelDrafter::new(model, VOCABULARY, settings));
    let requests = [greedy(&[1, 2, 3, 4, 6, POISON, 7], 6), greedy(&[1, 2], 4)];
    let expected = alone("qwen3", &cpu, &requests);
    let [failed, next] = requests.map(|request| scheduler.complete(request, Vec::new()).unwrap());
    assert_eq!([failed.0, next.0], expected[..]);
    assert_eq!((failed.1.drafted, failed.1.draft_passes, next.1.accepted), (0, 2, 2));
}
