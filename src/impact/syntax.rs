//! The few things asked of tree-sitter.

use std::cell::RefCell;
use std::ops::Range;

use tree_sitter::{Language, Node, Parser, Point, Tree};

pub fn parse(text: &str, grammar: &Language) -> Tree {
    parse_ranges(text, grammar, &[])
}

/// Parses `parts` of `text`, which are in order, as if nothing stood between them. Its nodes know their bytes, but not their lines.
pub fn parse_parts(
    text: &str,
    grammar: &Language,
    parts: impl Iterator<Item = Range<usize>>,
) -> Tree {
    // No range at all would mean the whole text.
    let mut joined = Vec::from([Range::default()]);
    for part in parts {
        match joined.last_mut() {
            Some(last) if last.end == part.start => last.end = part.end,
            _ => joined.push(part),
        }
    }
    let range = |Range { start, end }| tree_sitter::Range {
        start_byte: start,
        end_byte: end,
        start_point: Point::new(0, start),
        end_point: Point::new(0, end),
    };
    parse_ranges(
        text,
        grammar,
        &joined.into_iter().map(range).collect::<Vec<_>>(),
    )
}

fn parse_ranges(text: &str, grammar: &Language, ranges: &[tree_sitter::Range]) -> Tree {
    thread_local!(static PARSER: RefCell<Parser> = RefCell::default());
    PARSER.with_borrow_mut(|parser| {
        parser
            .set_language(grammar)
            .expect("the grammars are built for this tree-sitter");
        parser
            .set_included_ranges(ranges)
            .expect("the ranges are in order");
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
