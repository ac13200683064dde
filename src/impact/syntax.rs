//! The few things asked of tree-sitter.

use std::cell::RefCell;

use tree_sitter::{Language, Node, Parser, Tree};

pub fn parse(text: &str, grammar: &Language) -> Tree {
    thread_local!(static PARSER: RefCell<Parser> = RefCell::default());
    PARSER.with_borrow_mut(|parser| {
        parser
            .set_language(grammar)
            .expect("the grammars are built for this tree-sitter");
        parser
            .parse(text, None)
            .expect("a language is set and nothing cancels the parse")
    })
}

/// The named children.
pub fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

/// The first place where text had to be skipped or made up.
pub fn first_error(mut node: Node) -> Option<Node> {
    while node.has_error() && !node.is_error() {
        match node.children(&mut node.walk()).find(Node::has_error) {
            Some(child) => node = child,
            None => break,
        }
    }
    node.has_error().then_some(node)
}
