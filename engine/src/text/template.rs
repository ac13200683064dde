//! The Jinja chat template of a GGUF file.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Tokenizer;
use super::json::tojson;
use crate::gguf::Gguf;
use crate::{Error, Result};

const NAME: &str = "chat template";

/// Ends a template that never would. Real ones take some hundred steps for each message.
const FUEL: u64 = 100_000_000;

/// Marks the end of a message, so that it can be found in the prompt. Its space shows whether the template trims.
const MARK: &str = "LF_ENGINE_GOES_ON_HERE ";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Message {
    pub role: String,
    pub content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Map<String, Value>>,
    /// Such as `name` and `tool_call_id`.
    #[serde(flatten)]
    pub others: Map<String, Value>,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into(), ..Self::default() }
    }
}

/// Where a prompt ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// After the opening of the assistant's next turn.
    NewTurn,
    AfterLastMessage,
    /// Where the last message's content does, so that the reply goes on with it.
    InLastMessage,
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
        environment.add_filter("tojson", tojson);
        environment.add_global("tools", ());
        environment.add_global("documents", ());
        // minijinja iterates over none, and templates ask this before they take the length of `tools`.
        environment.add_test("iterable", |value: &minijinja::Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_template_owned(NAME, without_generation_tags(source))?;
        Ok(Self(environment))
    }

    /// The prompt for `messages`. `variables` are for the template, such as `enable_thinking`.
    pub fn render(&self, messages: &[Message], ending: Ending, mut variables: Map<String, Value>) -> Result<String> {
        let mut messages = messages.to_vec();
        if ending == Ending::InLastMessage {
            let last = messages.last_mut().filter(|last| last.tool_calls.is_empty());
            last.ok_or_else(|| cannot_continue("it has tool calls"))?.content += MARK;
        }
        variables.insert("add_generation_prompt".into(), (ending == Ending::NewTurn).into());
        let mut attempt = |messages: &[Message]| {
            variables.insert("messages".into(), json!(messages));
            self.0.get_template(NAME)?.render(Serde(&variables))
        };
        // Most templates want a call's arguments as an object. Those that join them to a string fail on one.
        let prompt = match with_parsed_arguments(&messages) {
            Some(parsed) => attempt(&parsed).or_else(|error| attempt(&messages).or(Err(error))),
            None => attempt(&messages),
        };
        let prompt =
            prompt.map_err(|error| Error::Input(format!("the chat template refused the messages: {error}")))?;
        if ending == Ending::InLastMessage { up_to_mark(&prompt) } else { Ok(prompt) }
    }
}

/// OpenAI's API has the arguments of a tool call as JSON in a string. None if there is no such string.
fn with_parsed_arguments(messages: &[Message]) -> Option<Vec<Message>> {
    let (mut messages, mut found) = (messages.to_vec(), false);
    let calls = messages.iter_mut().flat_map(|message| &mut message.tool_calls);
    for arguments in calls.filter_map(|call| call.get_mut("function")?.get_mut("arguments")) {
        if let Some(Ok(object)) = arguments.as_str().map(serde_json::from_str) {
            (*arguments, found) = (Value::Object(object), true);
        }
    }
    found.then_some(messages)
}

fn up_to_mark(prompt: &str) -> Result<String> {
    let at = prompt.rfind(MARK.trim_end()).ok_or_else(|| cannot_continue("the chat template leaves it out"))?;
    let (start, rest) = prompt.split_at(at);
    Ok(if rest.starts_with(MARK) { start } else { start.trim_end() }.into())
}

fn cannot_continue(cause: &str) -> Error {
    Error::Input(format!("the last message cannot be continued: {cause}"))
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
        ChatTemplate::compile(source).unwrap().render(&messages, Ending::NewTurn, Map::new())
    }

    #[test]
    fn templates_have_the_python_that_real_ones_use() {
        let source = "{% set ns = namespace(n=0) %}\n  {% for m in messages[::-1] %}\n\
            {% set ns.n = ns.n + 1 %}{{ m.content.split('</think>')[-1].lstrip('\\n') }}|{% endfor %}\n\
            {{ ns.n }}{% if tools is none and documents is none and messages[0].content.startswith('<b') %}!{% endif %}";
        assert_eq!(render(source).unwrap(), "b|<b> {{ 1 }}|2!");
    }

    #[test]
    fn templates_have_what_transformers_adds() {
        assert_eq!(render("a {%- generation -%} b generation c{% endgeneration %}").unwrap(), "ab generation c");
        assert!(render("{{ strftime_now('%Y') }}").unwrap().parse::<u32>().unwrap() > 2025);
        assert_eq!(render("{{ 'a' if tools is iterable }}{{ 'b' if messages is iterable }}").unwrap(), "b");
        assert!(render("{{ strftime_now('%!') }}").is_err());
    }

    /// The expected texts are those of Python's `json.dumps`.
    #[test]
    fn tojson_is_that_of_transformers() {
        let value = r#"{'b': "<'é🦀'> &\n", 'a': [1, 2.0, 1e-7, 1e16, none, true, {}]}"#;
        let dump = |options: &str| render(&format!("{{{{ {value} | tojson({options}) }}}}")).unwrap();
        assert_eq!(dump(""), r#"{"b": "<'é🦀'> &\n", "a": [1, 2.0, 1e-07, 1e+16, null, true, {}]}"#);
        assert_eq!(
            dump("ensure_ascii=true, sort_keys=true, separators=(',', ':')"),
            r#"{"a":[1,2.0,1e-07,1e+16,null,true,{}],"b":"<'\u00e9\ud83e\udd80'> &\n"}"#
        );
        assert_eq!(render("{{ {'a': [1, []]} | tojson(indent=1) }}").unwrap(), "{\n \"a\": [\n  1,\n  []\n ]\n}");
        let deep =
            "{% set n = namespace(v=0) %}{% for _ in range(300) %}{% set n.v = [n.v] %}{% endfor %}{{ n.v | tojson }}";
        assert!(render(deep).unwrap_err().to_string().contains("too deep"));
    }

    #[test]
    fn arguments_are_an_object_unless_the_template_needs_text() {
        let tool_calls = serde_json::from_value(json!([{"function": {"arguments": "{\"a\":1}"}}])).unwrap();
        let messages = [Message { tool_calls, ..Message::new("assistant", "") }];
        for (filter, expected) in [("| tojson", "{\"a\": 1}"), ("+ '!'", "{\"a\":1}!")] {
            let source = format!("{{{{ messages[0].tool_calls[0].function.arguments {filter} }}}}");
            let render = |ending| ChatTemplate::compile(&source).unwrap().render(&messages, ending, Map::new());
            assert_eq!(render(Ending::NewTurn).unwrap(), expected);
            assert!(render(Ending::InLastMessage).unwrap_err().to_string().contains("has tool calls"));
        }
    }

    #[test]
    fn a_prompt_ends_where_it_is_asked_to() {
        let render = |content: &str, ending| {
            let source = format!("[{{{{ messages[0].{content} }}}}]{{{{ '>' if add_generation_prompt }}}}");
            ChatTemplate::compile(&source).unwrap().render(&[Message::new("assistant", "a ")], ending, Map::new())
        };
        let endings = [Ending::NewTurn, Ending::AfterLastMessage, Ending::InLastMessage];
        assert_eq!(endings.map(|ending| render("content", ending).unwrap()), ["[a ]>", "[a ]", "[a "]);
        assert_eq!(render("content | trim", Ending::InLastMessage).unwrap(), "[a");
        assert!(render("role", Ending::InLastMessage).unwrap_err().to_string().contains("leaves it out"));
    }

    #[test]
    fn a_template_can_refuse_messages() {
        let error = render("{{ raise_exception('roles must alternate') }}").unwrap_err();
        assert!(error.to_string().contains("roles must alternate"), "{error}");
    }
}
