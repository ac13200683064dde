//! From messages to tokens, and from tokens to a reply.

mod encoder;
mod json;
mod reply;
mod template;
mod tokenizer;

pub use reply::{Piece, Reply, THINK_END, THINK_START};
pub use template::{ChatTemplate, Ending, Message};
pub use tokenizer::Tokenizer;
