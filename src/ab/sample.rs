//! The speeds that one run of a benchmark reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Test {
    /// As llama-bench has it, such as `pp512` or `tg128 @ d4096`, with any settings that vary.
    pub name: String,
    /// Tests that differ only in length share a series.
    pub series: String,
    /// The tokens of prompt and earlier context.
    pub prompt_length: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// Tokens a second, or runs a second.
    pub speeds: Vec<(Test, f64)>,
    pub device: String,
}

#[derive(Deserialize)]
struct Record {
    n_prompt: u64,
    n_gen: u64,
    #[serde(default)]
    n_depth: u64,
    avg_ts: f64,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Sample {
    pub fn timed(elapsed: Duration) -> Self {
        let test = Test {
            name: "whole run".into(),
            series: "whole run".into(),
            prompt_length: 0,
        };
        Self {
            speeds: vec![(test, elapsed.as_secs_f64().recip())],
            device: String::new(),
        }
    }

    /// Reads what `llama-bench` and `lf-engine bench` print with `-o json` or `-o jsonl`.
    pub fn parse(output: &[u8]) -> Result<Self> {
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::invalid(format!(
                "the command's output is not llama-bench's JSON: {why}"
            ))
            .hint("give the benchmark `-o json`, or time the whole command with --wall-clock")
        };
        let records: serde_json::Result<Vec<Record>> = match output.trim_ascii_start() {
            [b'[', ..] => serde_json::from_slice(output),
            _ => serde_json::Deserializer::from_slice(output)
                .into_iter()
                .collect(),
        };
        let records = records.map_err(|error| unreadable(&error))?;
        let first = records
            .first()
            .ok_or_else(|| unreadable(&"it has no results"))?;
        if let Some(record) = records.iter().find(|record| record.avg_ts <= 0.0) {
            return Err(unreadable(&format!("it has a speed of {}", record.avg_ts)));
        }
        let is_result = |key: &str| {
            ["_time", "_ns", "_ts", "_mib"]
                .iter()
                .any(|end| key.ends_with(end))
        };
        let varies = |key: &&String| {
            !is_result(key)
                && records
                    .iter()
                    .any(|record| record.rest.get(*key) != first.rest.get(*key))
        };
        let varying: Vec<&String> = first.rest.keys().filter(varies).collect();
        let mut devices = ["gpu_info", "cpu_info", "device"]
            .into_iter()
            .filter_map(|key| first.rest.get(key)?.as_str());
        Ok(Self {
            speeds: records
                .iter()
                .map(|record| (record.test(&varying), record.avg_ts))
                .collect(),
            device: devices
                .find(|name| !name.is_empty())
                .unwrap_or_default()
                .to_owned(),
        })
    }
}

impl Record {
    fn test(&self, varying: &[&String]) -> Test {
        let setting = |key: &&String| {
            let value = self.rest.get(*key)?;
            Some(format!(
                " {key}={}",
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            ))
        };
        let settings: String = varying.iter().filter_map(setting).collect();
        let depth = if self.n_depth > 0 {
            format!(" @ d{}", self.n_depth)
        } else {
            String::new()
        };
        let (name, series) = match (self.n_prompt, self.n_gen) {
            (prompt, 0) => (format!("pp{prompt}"), format!("prefill{depth}")),
            (0, count) => (format!("tg{count}"), format!("tg{count}")),
            (prompt, count) => (
                format!("pp{prompt}+tg{count}"),
                format!("prefill+tg{count}{depth}"),
            ),
        };
        Test {
            name: name + &depth + &settings,
            series: series + &settings,
            prompt_length: self.n_prompt + self.n_depth,
        }
    }
}
