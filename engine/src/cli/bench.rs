//! `lf-engine bench`: llama-bench's tests, on random tokens.

use std::path::PathBuf;
use std::time::Instant;

use lf_engine::device::indexer::MOST_PICKS;
use lf_engine::gguf::Gguf;
use lf_engine::model::{Entry, Model, Options, Token};
use lf_engine::optest::timing::Plan;
use lf_engine::{Error, Result, say};
use serde::Serialize;

use super::device::{CacheType, DeviceArgs};
use super::{Output, count, positive, test_ops};

const MODEL_OPTIONS: [&str; 8] =
    ["model", "n_prompt", "n_gen", "ubatch_size", "cache_type_k", "cache_type_v", "parallel", "rollback"];

#[derive(clap::Args)]
pub struct Args {
    #[arg(short, long, required_unless_present = "indexer")]
    model: Option<PathBuf>,
    /// Time one Lightning Indexer in place of a model, for each -d and -b
    #[arg(long, conflicts_with_all = MODEL_OPTIONS)]
    indexer: bool,
    /// The numbers of positions that the indexer keeps
    #[arg(long, value_name = "K", value_delimiter = ',', default_value = "2048", conflicts_with = "model")]
    #[arg(value_parser = positive().range(1..=MOST_PICKS as u64))]
    indexer_top_k: Vec<usize>,
    #[command(flatten)]
    device: DeviceArgs,
    /// Prompt lengths to time; 0 for none
    #[arg(short = 'p', long, value_delimiter = ',', default_value = "512", value_parser = count())]
    n_prompt: Vec<usize>,
    /// Numbers of tokens to generate; 0 for none
    #[arg(short, long, value_delimiter = ',', default_value = "128", value_parser = count())]
    n_gen: Vec<usize>,
    /// Tokens already in the context
    #[arg(short = 'd', long, value_delimiter = ',', default_value = "0", value_parser = count())]
    n_depth: Vec<usize>,
    /// Prompt tokens from one read of the logits to the next
    #[arg(short, long, value_delimiter = ',', default_value = "2048", value_parser = positive())]
    batch_size: Vec<usize>,
    /// (-ub) The most tokens in one pass [default: 2048 on a GPU, else 512]
    #[arg(long, alias = "ub", value_delimiter = ',', value_parser = positive())]
    ubatch_size: Vec<usize>,
    /// (-ctk) The format of cached keys
    #[arg(long, alias = "ctk", value_delimiter = ',', default_value = "f16", ignore_case = true)]
    cache_type_k: Vec<CacheType>,
    /// (-ctv) The format of cached values
    #[arg(long, alias = "ctv", value_delimiter = ',', default_value = "f16", ignore_case = true)]
    cache_type_v: Vec<CacheType>,
    /// (-npl) Sequences that run together; the rate is their total
    #[arg(long, aliases = ["np", "npl"], value_delimiter = ',', default_value = "1", value_parser = positive())]
    parallel: Vec<usize>,
    /// Run as when drafts of this many tokens are verified: a recurrent model keeps what it needs to take them back
    #[arg(long, value_delimiter = ',', default_value = "0", value_parser = count().range(0..=63))]
    rollback: Vec<usize>,
    #[arg(short, long, default_value = "5", value_parser = positive())]
    repetitions: usize,
    #[arg(short, long, default_value = "md")]
    output: Output,
}

/// One test and its result, in llama-bench's field names where it has them.
#[derive(Clone, Default, Serialize)]
struct Test {
    n_batch: usize,
    n_ubatch: usize,
    type_k: CacheType,
    type_v: CacheType,
    n_parallel: usize,
    n_rollback: usize,
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    device: String,
    device_memory_mib: usize,
    avg_ts: f64,
    stddev_ts: f64,
    median_ts: f64,
    samples_ts: Vec<f64>,
}

pub fn run(args: &Args) -> Result<()> {
    let Some(model) = &args.model else { return time_indexer(args) };
    let gguf = Gguf::open(model)?;
    let tests = args.tests();
    if tests.is_empty() {
        return Err(Error::Input("there is nothing to time with -p 0 and -n 0".into()));
    }
    if args.output == Output::Md {
        say!("| test             |    -b |   -ub | cache     | sequences |    MiB |              tokens/s |")?;
        say!("| ---------------- | ----: | ----: | --------- | --------: | -----: | --------------------: |")?;
    }
    let mut results = Vec::new();
    let buffers = |test: &Test| (test.n_ubatch, test.type_k, test.type_v, test.n_parallel, test.n_rollback);
    for group in tests.chunk_by(|a, b| buffers(a) == buffers(b)) {
        let mut model = Model::load(&gguf, args.device.open()?, options(group))?;
        for test in group {
            let result = test.measure(&mut model, args.repetitions)?;
            if args.output == Output::Md {
                say!("{}", result.row())?;
            }
            results.push(result);
        }
    }
    if args.output == Output::Json {
        say!("{:#}", serde_json::json!(results))?;
    }
    Ok(())
}

fn time_indexer(args: &Args) -> Result<()> {
    let (open, filters) = (|| args.device.open(), ["indexer".to_owned()]);
    let all = test_ops::plan(&args.device, &open, &args.batch_size, args.repetitions);
    let plan = Plan { filters: &filters, index_depths: &args.n_depth, index_picks: &args.indexer_top_k, ..all };
    test_ops::print_timings(&plan, args.output)
}

/// Each of `tests` with each of `values`.
fn vary<T: Copy>(tests: Vec<Test>, values: &[T], set: fn(&mut Test, T)) -> Vec<Test> {
    let with = |test: &Test, value| {
        let mut test = test.clone();
        set(&mut test, value);
        test
    };
    tests.iter().flat_map(|test| values.iter().map(move |&value| with(test, value))).collect()
}

impl Args {
    fn tests(&self) -> Vec<Test> {
        let mut tests = vec![Test { n_ubatch: self.device.micro_batch(), ..Test::default() }];
        if !self.ubatch_size.is_empty() {
            tests = vary(tests, &self.ubatch_size, |test, value| test.n_ubatch = value);
        }
        tests = vary(tests, &self.cache_type_k, |test, value| test.type_k = value);
        tests = vary(tests, &self.cache_type_v, |test, value| test.type_v = value);
        tests = vary(tests, &self.rollback, |test, value| test.n_rollback = value);
        // A pass has a row for each sequence, whatever the limits.
        tests = vary(tests, &self.parallel, |test, value| {
            (test.n_parallel, test.n_ubatch) = (value, test.n_ubatch.max(value))
        });
        tests = vary(tests, &self.batch_size, |test, value| test.n_batch = value.max(test.n_parallel));
        tests = vary(tests, &self.n_depth, |test, value| test.n_depth = value);
        let lengths = self.n_prompt.iter().map(|&n| (n, 0)).chain(self.n_gen.iter().map(|&n| (0, n)));
        let lengths: Vec<_> = lengths.filter(|&lengths| lengths != (0, 0)).collect();
        vary(tests, &lengths, |test, lengths| (test.n_prompt, test.n_gen) = lengths)
    }
}

/// Room for all of `tests`, which differ only in their lengths and batch size.
fn options(tests: &[Test]) -> Options {
    let Test { n_ubatch, type_k, type_v, n_parallel, n_rollback, .. } = tests[0];
    Options {
        slots: n_parallel,
        positions: tests.iter().map(|test| test.n_depth + test.n_prompt + test.n_gen).max().unwrap_or(1),
        micro_batch: n_ubatch,
        logit_rows: n_parallel,
        cache: [type_k.into(), type_v.into()],
        rollback: n_rollback,
        checkpoints: 0,
        leaves_file: false,
    }
}

impl Test {
    fn measure(&self, model: &mut Model, repetitions: usize) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(0);
        let vocabulary = model.config().vocabulary as Token;
        let mut draw = |len| -> Vec<Token> { (0..len).map(|_| random.u32(..vocabulary)).collect() };
        let (past, tokens) = (draw(self.n_depth), draw(self.n_prompt + self.n_gen));
        let mut samples = Vec::new();
        // The first run warms up, and for generation a few tokens do that.
        for len in [if self.n_gen > 0 { self.n_gen.min(4) } else { self.n_prompt }]
            .into_iter()
            .chain(std::iter::repeat_n(tokens.len(), repetitions))
        {
            for slot in 0..self.n_parallel {
                let kept = model.keep(slot, &past);
                model.feed(slot, &past[kept..])?;
            }
            let start = Instant::now();
            self.process(model, &tokens[..len])?;
            samples.push((len * self.n_parallel) as f64 / start.elapsed().as_secs_f64());
        }
        let samples_ts = samples.split_off(1);
        let mut sorted = samples_ts.clone();
        sorted.sort_by(f64::total_cmp);
        let avg_ts = sorted.iter().sum::<f64>() / repetitions as f64;
        let squares: f64 = sorted.iter().map(|sample| (sample - avg_ts).powi(2)).sum();
        Ok(Self {
            device: model.device().name(),
            device_memory_mib: model.device().memory_used() >> 20,
            avg_ts,
            stddev_ts: (squares / (repetitions - 1).max(1) as f64).sqrt(),
            median_ts: sorted[(repetitions - 1) / 2].midpoint(sorted[repetitions / 2]),
            samples_ts,
            ..*self
        })
    }

    /// Gives `tokens` to every sequence, and reads the logits after each batch.
    fn process(&self, model: &mut Model, tokens: &[Token]) -> Result<()> {
        let share = |rows: usize| rows / self.n_parallel;
        for batch in tokens.chunks(if self.n_gen > 0 { 1 } else { share(self.n_batch) }) {
            let mut passes = batch.chunks(share(self.n_ubatch));
            while let Some(tokens) = passes.next() {
                let outputs = usize::from(passes.len() == 0);
                let entries: Vec<_> = (0..self.n_parallel).map(|slot| Entry { slot, tokens, outputs }).collect();
                model.submit(&entries)?;
            }
            if !model.logits()?[0].is_finite() {
                return Err(Error::NotFinite);
            }
        }
        Ok(())
    }

    fn row(&self) -> String {
        let mut name = if self.n_gen > 0 { format!("tg{}", self.n_gen) } else { format!("pp{}", self.n_prompt) };
        if self.n_depth > 0 {
            name += &format!(" @ d{}", self.n_depth);
        }
        if self.n_rollback > 0 {
            name += &format!(" @ r{}", self.n_rollback);
        }
        let cache = format!("{:?}/{:?}", self.type_k, self.type_v).to_lowercase();
        format!(
            "| {name:16} | {:5} | {:5} | {cache:9} | {:9} | {:6} | {:10.2} ± {:8.2} |",
            self.n_batch, self.n_ubatch, self.n_parallel, self.device_memory_mib, self.avg_ts, self.stddev_ts
        )
    }
}
