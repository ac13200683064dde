//! Fields of OpenAI's, llama-server's and vLLM's requests that would change the reply, and so cannot be ignored.

use serde_json::{Map, Value, json};

use crate::{Error, Result};

/// Refuses each such field, unless its value asks for nothing.
pub fn check(body: &Map<String, Value>) -> Result<()> {
    match body.iter().find(|(name, value)| !is_harmless(name, value)) {
        Some((name, _)) => Err(Error::Unsupported(format!("this value of the field {name}"))),
        None => Ok(()),
    }
}

fn is_harmless(name: &str, value: &Value) -> bool {
    let number = value.as_f64().unwrap_or(f64::NAN);
    let is_neutral = match name {
        "echo" | "suffix" | "logprobs" | "logit_bias" | "tools" | "functions" | "documents" | "grammar"
        | "json_schema" | "lora" | "stop_token_ids" | "chat_template" => false,
        "n" | "n_cmpl" | "best_of" | "typical_p" | "repetition_penalty" => number == 1.0,
        "dry_multiplier" | "mirostat" | "n_probs" | "top_logprobs" | "n_indent" | "min_tokens" => number == 0.0,
        "xtc_probability" | "dynatemp_range" | "top_n_sigma" | "t_max_predict_ms" => number <= 0.0,
        "adaptive_target" | "reasoning_budget_tokens" | "thinking_budget_tokens" => number < 0.0,
        "min_keep" => number <= 1.0,
        "response_format" => *value == json!({"type": "text"}),
        "tool_choice" | "function_call" => matches!(value.as_str(), Some("none" | "auto")),
        "reasoning_format" => matches!(value.as_str(), Some("auto" | "deepseek")),
        "samplers" => has_our_order(value),
        _ => true,
    };
    is_neutral || [json!(null), json!(false), json!(""), json!([]), json!({})].contains(value)
}

/// Whether a list of samplers is ours, but for those that do nothing while their own fields are neutral.
fn has_our_order(samplers: &Value) -> bool {
    let is_idle = |name: &Value| matches!(name.as_str(), Some("dry" | "top_n_sigma" | "typ_p" | "xtc"));
    let active = samplers.as_array().into_iter().flatten().filter(|name| !is_idle(name));
    active.eq(&["penalties", "top_k", "top_p", "min_p", "temperature"])
}
