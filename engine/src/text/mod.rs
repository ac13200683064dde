//! From messages to tokens, and from tokens to a reply.

mod encoder;
mod reply;
mod template;
mod tokenizer;

pub use reply::{Piece, Reply, THINK_END, THINK_START};
pub use template::{ChatTemplate, Message};
pub use tokenizer::Tokenizer;
