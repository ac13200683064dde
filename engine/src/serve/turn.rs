//! The JSON of one message in a chat request.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::text::Message;
use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(expecting = "a message")]
pub struct Turn {
    role: String,
    content: Option<Content>,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<Map<String, Value>>>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of text parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    text: String,
}

impl Turn {
    pub fn message(&self) -> Result<Message> {
        let role = match self.role.as_str() {
            "developer" => "system",
            role @ ("system" | "user" | "assistant" | "tool") => role,
            _ => return Err(Error::Input("a role must be system, developer, user, assistant or tool".into())),
        };
        let content = match &self.content {
            Some(Content::Text(text)) => text.clone(),
            Some(Content::Parts(parts)) => parts.iter().map(|part| &*part.text).collect::<Vec<_>>().join("\n"),
            None if role == "assistant" => String::new(),
            None => return Err(Error::Input(format!("a {role} message has no content"))),
        };
        // Clients send fields that hold nothing, and templates ask only whether a field is there.
        let mut others = self.others.clone();
        others.retain(|_, value| !value.is_null());
        let tool_calls = self.tool_calls.clone().unwrap_or_default();
        Ok(Message {
            role: role.into(),
            content,
            reasoning_content: self.reasoning_content.clone(),
            tool_calls,
            others,
        })
    }
}
