//! The Jinja chat template of a GGUF file.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Tokenizer;
use crate::gguf::Gguf;
use crate::{Error, Result};

const NAME: &str = "chat template";

/// Ends a template that never would. Real ones take some hundred steps for each message.
const FUEL: u64 = 100_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub role: String,
    pub content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into(), reasoning_content: None }
    }
}

pub struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    pub fn read(gguf: &Gguf, tokenizer: &Tokenizer) -> Result<Self> {
        let source: Option<&str> = gguf.get("tokenizer.chat_template")?;
        let source =
            source.ok_or_else(|| gguf.error("the file has no chat template, so it can only continue raw text"))?;
        let mut template = Self::compile(source).map_err(|error| gguf.error(error))?;
        for (name, token) in [("bos_token", tokenizer.begin), ("eos_token", tokenizer.end)] {
            let spelling = token.map_or(&[][..], |token| tokenizer.spelling(token));
            template.0.add_global(name, String::from_utf8_lossy(spelling).into_owned());
        }
        Ok(template)
    }

    /// With the settings that `transformers` renders templates with.
    fn compile(source: &str) -> Result<Self, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<String, minijinja::Error> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", strftime_now);
        environment.add_template_owned(NAME, without_generation_tags(source))?;
        Ok(Self(environment))
    }

    /// The prompt for the assistant's next turn. `variables` are for the template, such as `enable_thinking`.
    pub fn render(&self, messages: &[Message], mut variables: Map<String, Value>) -> Result<String> {
        variables.insert("messages".into(), json!(messages));
        variables.insert("add_generation_prompt".into(), true.into());
        let rendered = self.0.get_template(NAME).and_then(|template| template.render(Serde(&variables)));
        rendered.map_err(|error| Error::Input(format!("the chat template refused the messages: {error}")))
    }
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    chrono::Local::now().format(format).write_to(&mut text)?;
    Ok(text)
}

/// `{% generation %}` only marks the assistant's words for training, and is no part of Jinja.
fn without_generation_tags(source: &str) -> String {
    ["{% ", "{%- "].iter().fold(source.to_owned(), |source, opening| {
        let rename =
            |source: String, from, to| source.replace(&format!("{opening}{from} "), &format!("{opening}{to} "));
        rename(rename(source, "generation", "with"), "endgeneration", "endwith")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String> {
        let messages = [Message::new("user", "<b> {{ 1 }}"), Message::new("assistant", "a</think>\nb")];
        ChatTemplate::compile(source).unwrap().render(&messages, Map::new())
    }

    #[test]
    fn templates_have_the_python_that_real_ones_use() {
        let source = "{% set ns = namespace(n=0) %}\n  {% for m in messages[::-1] %}\n\
            {% set ns.n = ns.n + 1 %}{{ m.content.split('</think>')[-1].lstrip('\\n') }}|{% endfor %}\n\
            {{ ns.n }}{% if tools is undefined and messages[0].content.startswith('<b') %}!{% endif %}";
        assert_eq!(render(source).unwrap(), "b|<b> {{ 1 }}|2!");
    }

    #[test]
    fn templates_have_what_transformers_adds() {
        assert_eq!(render("a {%- generation -%} b generation c{% endgeneration %}").unwrap(), "ab generation c");
        assert!(render("{{ strftime_now('%Y') }}").unwrap().parse::<u32>().unwrap() > 2025);
        assert!(render("{{ strftime_now('%!') }}").is_err());
    }

    #[test]
    fn a_template_can_refuse_messages() {
        let error = render("{{ raise_exception('roles must alternate') }}").unwrap_err();
        assert!(error.to_string().contains("roles must alternate"), "{error}");
    }
}
