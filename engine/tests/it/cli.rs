//! The commands, as a user runs them.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::common::{altered, data, engine};

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    serde_json::from_str(&output(command.args(["-o", "json"]))).unwrap()
}

#[track_caller]
pub fn fails(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(cause), "{message:?} does not say {cause:?}");
}

#[test]
fn a_seed_fixes_the_reply_with_or_without_drafts() {
    let reply = |flags: &str| output(&mut engine(&format!("run -m qwen35.gguf -p Hi -n 40 --ignore-eos {flags}")));
    let first = reply("--seed 1");
    assert_ne!(first, reply("--seed 2"));
    assert_eq!(first, reply("--seed 1 -ub 3"));
    assert_eq!(first, reply("--seed 1 -md qwen35.gguf --spec-type ngram-simple,draft-simple"));
    assert_eq!(first, reply("--seed 1 -md llama.gguf --spec-draft-n-max 5"));
}

#[test]
fn each_prompt_is_a_chat_of_its_own() {
    let reply = |flags: &str| output(&mut engine(&format!("run -m qwen35.gguf -sys Be -n 9 --seed 1 {flags}")));
    assert_eq!(reply("-p Hi -p More -np 2"), reply("-p Hi") + &reply("-p More"));
}

#[test]
fn a_chat_remembers_its_turns() {
    let chat = |input: &str| {
        let mut command = engine("run -m qwen3.gguf -n 12 --temp 0 --ignore-eos");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    };
    let both = chat("Hi\nMore\n");
    assert_eq!(both, chat("\u{feff}Hi\r\n\r\nMore"));
    let second = both.strip_prefix(&chat("Hi\n")).unwrap();
    assert!(second.len() > 1 && second != chat("More\n"));
}

#[test]
#[cfg(unix)]
fn a_chat_outlasts_its_model_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(data("qwen3.gguf"), &file).unwrap();
    let mut command = engine("run -n 2 -m");
    let mut child = command.arg(file.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.as_mut().unwrap(), "Hi").unwrap();
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    file.as_file().set_len(0).unwrap();
    writeln!(child.stdin.as_mut().unwrap(), "More").unwrap();
    assert!(child.wait_with_output().unwrap().status.success());
}

#[test]
fn a_prompt_file_reads_the_same_from_any_editor() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let typed = output(engine("run -m llama.gguf --print-tokens -p").arg("One\ntwo"));
    for text in ["One\ntwo\n", "\u{feff}One\r\ntwo\r\n\r\n \r\n"] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(output(engine("run -m llama.gguf --print-tokens -f").arg(file.path())), typed);
    }
}

#[test]
fn mistakes_are_named() {
    fails(engine("run -m llama.gguf -p").arg(" "), "the prompt is empty");
    fails(&mut engine("run -m absent.gguf -p Hi"), "absent.gguf: No such file");
    fails(&mut engine("run -m text.txt -p Hi"), "text.txt: not a GGUF file");
    fails(&mut engine("run -m llama.gguf -f text.txt -c 16"), "more than the context of 16");
    fails(&mut engine("run -m llama.gguf -p Hi --top-p 2"), "top_p is 2");
    fails(&mut engine("run -m llama.gguf -p Hi --spec-type draft-simple"), "-md");
    fails(engine("run -m llama.gguf --raw -p").arg(""), "the prompt is empty");
    fails(&mut engine("perplexity -m llama.gguf -f text.txt"), "less than one chunk of 512");
    fails(&mut engine("serve -m llama.gguf --port 0 -n 0"), "-n 0 allows no reply");
    fails(&mut engine("serve -m llama.gguf --port 0 --api-key clé"), "printable ASCII");
    fails(&mut engine("test-ops --filter nothing-has-this-name"), "no case matches");
}

#[test]
fn only_a_failure_of_standard_output_costs_the_answer() {
    let run = || engine("run -m llama.gguf -p Hi -p More -n 4 --seed 1 --ignore-eos -c 9999");
    let closed = || std::io::pipe().unwrap().1;
    assert_eq!(output(run().stderr(closed())), output(&mut run()));
    output(run().stdout(closed()));
    if cfg!(target_os = "linux") {
        let full = || File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(output(run().stderr(full())), output(&mut run()));
        fails(run().stdout(full()), "cannot write to standard output");
    }
    fails(engine("run -m llama.gguf").stdin(File::open(data("llama.kld")).unwrap()), "cannot read standard input");
}

#[test]
fn a_number_out_of_range_is_taken_as_in_llama_cpp_or_named() {
    let printed = |line: String| output(&mut engine(&line));
    let reply = |k| printed(format!("run -m llama.gguf -p Hi -n 9 -s 1 --presence-penalty -1 --top-k {k}"));
    assert_eq!(reply(-1), reply(0));
    let score = |flags| printed(format!("perplexity -m llama.gguf -f text.txt -c 32 {flags}"));
    assert_eq!(score("--chunks -1"), score("--chunks 999"));
    for line in ["run -c -1", "bench -r 18446744073709551615", "test-ops --time -r 18446744073709551615"] {
        assert!(String::from_utf8(engine(line).output().unwrap().stderr).unwrap().contains("invalid value"), "{line}");
    }
}

#[test]
fn a_context_past_the_trained_one_gets_a_warning() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, altered("llama", "context_length", 4, &16_u32.to_le_bytes())).unwrap();
    for line in ["run -p Hi --raw -n 1", "perplexity -f text.txt --chunks 1"] {
        let log = engine(line).args(["-c", "32", "-m"]).arg(file.path()).output().unwrap().stderr;
        assert!(String::from_utf8(log).unwrap().contains("trained for a context of 16, less than 32"), "{line}");
    }
}

#[test]
fn text_may_look_like_an_option() {
    let tokens = |flags: &str| output(&mut engine(&format!("run -m llama.gguf --print-tokens {flags}")));
    assert_eq!(tokens("-p -md -sys -ngl --stop --- -ub=4"), tokens("--prompt=-md --system-prompt=-ngl"));
    assert_eq!(tokens("-p -p -ub 4 -n5"), tokens("--prompt=-p"));
}

#[test]
fn options_that_only_llama_cpp_has_are_named() {
    for line in ["run -ngl 99", "run -fa on", "run -fa", "serve -no-cnv", "bench -pg 8,8", "bench -md x"] {
        let output = engine(&format!("{line} -m llama.gguf")).output().unwrap();
        let cause = format!("there is no option '{}'", line.split(' ').nth(1).unwrap());
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(&cause), "{line}");
    }
}

#[test]
fn a_prompt_rate_stands_beside_the_tokens_that_ran() {
    let log = String::from_utf8(engine("run -m llama.gguf --raw -p 123 -p 123 -n 1").output().unwrap().stderr).unwrap();
    let last = log.lines().last().unwrap();
    assert!(last.starts_with("prompt: 1 tokens") && last.contains(" reused;"), "{log}");
}

#[test]
fn bench_reports_the_sizes_that_it_ran() {
    let tests = output(&mut engine("bench -m qwen35.gguf -p 4 -n 0 -npl 3 -b 2 -ub 2 --rollback 1,7 -r 1 -ojson"));
    let tests: Vec<Value> = serde_json::from_str(&tests).unwrap();
    let sizes = |test: &Value| ["n_batch", "n_ubatch", "n_rollback"].map(|name| test[name].as_u64().unwrap());
    assert_eq!(Vec::from_iter(tests.iter().map(sizes)), [[3, 3, 1], [3, 3, 7]]);
}

#[test]
fn bench_runs_each_combination() {
    let tests = json(&mut engine("bench -m qwen35.gguf -p 9,0 -n 3 -d 0,20 -ctk f16,q8_0 -ub 4 -npl 1,3 -r 2"));
    let tests = tests.as_array().unwrap();
    assert_eq!(tests.len(), 16);
    assert!(
        tests
            .iter()
            .all(|test| test["avg_ts"].as_f64() > Some(0.0) && test["samples_ts"].as_array().unwrap().len() == 2)
    );
}

#[test]
fn bench_times_the_indexer_without_a_model() {
    let timings = json(&mut engine("bench --indexer --indexer-top-k 8 -d 0,100 -b 1,3 -r 1"));
    let timings = timings.as_array().unwrap();
    assert_eq!(timings.len(), 8);
    assert_eq!((&timings[7]["name"], &timings[7]["rows"]), (&"indexer top-8 depth=100".into(), &3.into()));
    assert!(timings.iter().all(|timing| timing["microseconds"].as_f64() > Some(0.0)));
    let refused = engine("bench --indexer -d 9 -b 1 --indexer-top-k 5000").output().unwrap();
    assert!(refused.stdout.is_empty() && String::from_utf8_lossy(&refused.stderr).contains("not in 1..=4096"));
    fails(&mut engine("bench --indexer -d 16777216 -b 1"), "16777217 positions");
}

#[test]
fn logit_files_are_those_of_llama_cpp() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ours.kld");
    let save = || engine("perplexity -m llama.gguf -f text.txt -c 32 --chunks 2 --kl-divergence-base");
    output(save().arg(&path));
    let (ours, theirs) = (std::fs::read(&path).unwrap(), std::fs::read(data("llama.kld")).unwrap());
    assert_eq!((ours.len(), &ours[..20 + 4 * 64]), (theirs.len(), &theirs[..20 + 4 * 64]));

    let compare =
        |model: &str| engine(&format!("perplexity -m {model}.gguf -ub 5 --kl-divergence --kl-divergence-base"));
    for base in [&data("llama.kld"), &path] {
        let report = json(compare("llama").arg(base));
        let number = |name: &str| report[name].as_f64().unwrap();
        assert!(
            number("mean_kld").abs() < 1e-5 && (number("perplexity") / number("base_perplexity") - 1.0).abs() < 1e-3,
            "{report}"
        );
        assert_eq!((number("tokens"), number("top_token_agreement")), (30.0, 1.0));
    }
    let other = json(compare("qwen2").arg(&path));
    assert!(other["mean_kld"].as_f64() > Some(0.1) && other["top_token_agreement"].as_f64() < Some(0.5), "{other}");

    std::fs::write(&path, &ours[..ours.len() - 2]).unwrap();
    fails(compare("llama").arg(&path), "truncated");
    std::fs::write(&path, [&ours[..ours.len() - 2000], &[0; 2000]].concat()).unwrap();
    fails(compare("llama").arg(&path), "is corrupt");
    std::fs::write(&path, "notes").unwrap();
    fails(save().arg(&path), "left as it is");
}
