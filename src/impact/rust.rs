//! The symbols of Rust files.

use std::ops::Range;

use tree_sitter::Node;

use super::symbol::{Kind, MAX_DEPTH, Numbering, Outline, Symbol, digest, qualified, spell};
use super::syntax::{children, first_error, parse};

pub fn outline(text: &str) -> Outline {
    let tree = parse(text, &tree_sitter_rust::LANGUAGE.into());
    let root = tree.root_node();
    let mut reader = Reader {
        tokens: tokens(root, text),
        outline: Outline::default(),
    };
    reader.outline.code = reader.content(root);
    reader.outline.unread = first_error(root).map(line);
    reader.scope(root, "", 0);
    reader.outline
}

fn line(node: Node) -> usize {
    node.start_position().row + 1
}

/// The leaves with their offsets, less comments and the trailing commas that rustfmt adds and removes.
fn tokens<'a>(root: Node, text: &'a str) -> Vec<(usize, &'a str)> {
    let (mut tokens, mut cursor) = (Vec::<(usize, &str)>::new(), root.walk());
    loop {
        let node = cursor.node();
        if !node.kind().ends_with("_comment") {
            if !node.kind().ends_with("string_literal") && cursor.goto_first_child() {
                continue;
            }
            let token = &text[node.byte_range()];
            if matches!(token, ")" | "]" | "}" | ">") {
                tokens.pop_if(|last| last.1 == ",");
            }
            tokens.extend((node != root).then_some((node.start_byte(), token)));
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return tokens;
            }
        }
    }
}

struct Reader<'a> {
    tokens: Vec<(usize, &'a str)>,
    outline: Outline,
}

impl Reader<'_> {
    fn within(&self, bytes: Range<usize>) -> impl Iterator<Item = &str> {
        let position = |offset| self.tokens.partition_point(|token| token.0 < offset);
        self.tokens[position(bytes.start)..position(bytes.end)]
            .iter()
            .map(|token| token.1)
    }

    fn words(&self, bytes: Range<usize>) -> String {
        spell(self.within(bytes))
            .trim_end_matches([' ', ',', ';', '='])
            .to_owned()
    }

    fn field(&self, node: Node, name: &str) -> Option<String> {
        node.child_by_field_name(name)
            .map(|child| self.words(child.byte_range()))
    }

    fn content(&self, node: Node) -> u64 {
        digest(self.within(node.byte_range()))
    }

    fn scope(&mut self, list: Node, scope: &str, depth: usize) {
        if depth > MAX_DEPTH {
            self.outline.unread.get_or_insert(line(list));
            return;
        }
        let (mut attributes, mut numbering) = (None, Numbering::default());
        for node in children(list)
            .into_iter()
            .filter(|node| !node.kind().ends_with("_comment"))
        {
            if node.kind() == "attribute_item" {
                attributes.get_or_insert(node.start_byte());
                continue;
            }
            let start = attributes.take().unwrap_or(node.start_byte());
            let name = self.field(node, "name").or_else(|| self.implemented(node));
            let name = name.map_or_else(|| scope.to_owned(), |name| qualified(scope, &name));
            let body = node.child_by_field_name("body");
            if let Some(members) = body.filter(|body| body.kind().ends_with("_list")) {
                self.scope(members, &name, depth + 1);
            }
            if let Some((kind, declaration, body)) = self.describe(node, start, &mut numbering) {
                self.outline.symbols.push(Symbol {
                    kind,
                    name,
                    line: line(node),
                    declaration,
                    body,
                });
            }
        }
    }

    /// The type of an `impl` block, without its arguments.
    fn implemented(&self, node: Node) -> Option<String> {
        let subject = node
            .child_by_field_name("type")
            .filter(|_| node.kind() == "impl_item")?;
        let generic = subject
            .child_by_field_name("type")
            .filter(|_| subject.kind() == "generic_type");
        Some(self.words(generic.unwrap_or(subject).byte_range()))
    }

    fn describe(
        &self,
        node: Node,
        start: usize,
        numbering: &mut Numbering,
    ) -> Option<(Kind, String, Option<u64>)> {
        let body = node.child_by_field_name("body");
        let before = |part: Option<Node>| {
            self.words(start..part.map_or(node.end_byte(), |part| part.start_byte()))
        };
        Some(match node.kind() {
            "function_item" | "function_signature_item" => (
                Kind::Function,
                before(body),
                body.map(|body| self.content(body)),
            ),
            "struct_item" | "union_item" => {
                match body.filter(|body| body.kind() == "field_declaration_list") {
                    Some(fields) => {
                        let names = children(fields)
                            .into_iter()
                            .filter_map(|field| self.field(field, "name"));
                        (Kind::Type, before(body), Some(digest(names)))
                    }
                    None => (Kind::Type, before(None), None),
                }
            }
            "enum_item" | "trait_item" => (Kind::Type, before(body), None),
            "type_item" | "associated_type" => (Kind::Type, before(None), None),
            "field_declaration" => (Kind::Field, before(None), None),
            "const_item" | "static_item" => (Kind::Variable, before(None), None),
            "enum_variant" => {
                let head = before(node.child_by_field_name("value"));
                (
                    Kind::EnumValue,
                    format!("{head} = {}", numbering.value(self.field(node, "value"))),
                    None,
                )
            }
            "macro_definition" => (
                Kind::Macro,
                format!("{}!", self.field(node, "name")?),
                Some(self.content(node)),
            ),
            _ => return None,
        })
    }
}
