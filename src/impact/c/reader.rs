//! Collects the symbols from a parsed skeleton.

use std::ops::Range;

use tree_sitter::{Node, Tree};

use super::lex::Token;
use super::skeleton::Skeleton;
use crate::impact::symbol::{
    Kind, MAX_DEPTH, Numbering, Outline, Symbol, digest, qualified, spell,
};
use crate::impact::syntax::{children, first_error};

pub fn read(tree: &Tree, tokens: &[Token], skeleton: &Skeleton) -> Outline {
    let mut reader = Reader {
        tokens,
        skeleton,
        outline: Outline::default(),
    };
    reader.outline.unread = first_error(tree.root_node()).map(|node| reader.line(node));
    reader.scope(
        tree.root_node(),
        Scope {
            name: "",
            depth: 0,
            in_type: false,
            access: "",
        },
    );
    reader.outline
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    name: &'a str,
    depth: usize,
    in_type: bool,
    /// What goes before the declaration of a member that is not public.
    access: &'static str,
}

impl Scope<'_> {
    fn inner(self, name: &str, in_type: bool) -> Scope<'_> {
        Scope {
            name,
            depth: self.depth + 1,
            in_type,
            access: self.access,
        }
    }
}

struct Reader<'a> {
    tokens: &'a [Token<'a>],
    skeleton: &'a Skeleton,
    outline: Outline,
}

impl Reader<'_> {
    fn spelled(&self, indices: impl Iterator<Item = usize>) -> String {
        let texts = indices.map(|index| self.tokens[index].text);
        spell(texts.filter(|&text| text != ";"))
    }

    fn words(&self, bytes: Range<usize>) -> String {
        self.spelled(self.skeleton.kept(bytes))
    }

    /// Part of a declaration as its users see it, `DEPRECATED` and the like included.
    fn signature(&self, bytes: Range<usize>) -> String {
        self.spelled(self.skeleton.annotated(bytes))
    }

    /// A digest of a node, with the bodies that the parser did not see.
    fn content(&self, node: Node) -> u64 {
        digest(
            self.tokens[self.skeleton.span(node.byte_range())]
                .iter()
                .map(|token| token.text),
        )
    }

    fn line(&self, node: Node) -> usize {
        let first = self.skeleton.kept(node.start_byte()..usize::MAX).next();
        first
            .map(|index| &self.tokens[index])
            .or(self.tokens.last())
            .map_or(1, |token| token.line)
    }

    fn add(
        &mut self,
        kind: Kind,
        name: String,
        node: Node,
        declaration: String,
        body: Option<u64>,
    ) {
        let line = self.line(node);
        self.outline.symbols.push(Symbol {
            kind,
            name,
            line,
            declaration,
            body,
        });
    }

    fn scope(&mut self, list: Node, mut scope: Scope) {
        if scope.depth > MAX_DEPTH {
            self.outline.unread = self.outline.unread.or(Some(self.line(list)));
            return;
        }
        for node in children(list) {
            if node.kind() == "access_specifier" {
                scope.access = access(&self.words(node.byte_range()));
            }
            self.item(node, list, scope);
        }
    }

    fn item(&mut self, node: Node, parent: Node, scope: Scope) {
        let start = if parent.kind() == "template_declaration" {
            parent
        } else {
            node
        }
        .start_byte();
        let field = |name| node.child_by_field_name(name);
        match node.kind() {
            "namespace_definition" => {
                let name =
                    field("name").map(|name| qualified(scope.name, &self.words(name.byte_range())));
                self.scope(
                    field("body").unwrap_or(node),
                    scope.inner(name.as_deref().unwrap_or(scope.name), false),
                );
            }
            "linkage_specification" | "declaration_list" | "template_declaration" | "ERROR" => {
                self.scope(node, scope.inner(scope.name, scope.in_type));
            }
            "struct_specifier" | "class_specifier" | "union_specifier" | "enum_specifier" => {
                self.compound(node, start, None, scope);
            }
            "alias_declaration" | "concept_definition" => {
                let name = field("name")
                    .map(|name| self.words(name.byte_range()))
                    .unwrap_or_default();
                self.add(
                    Kind::Type,
                    qualified(scope.name, &name),
                    node,
                    self.words(start..node.end_byte()),
                    None,
                );
            }
            "function_definition" | "declaration" | "field_declaration" | "type_definition" => {
                self.declaration(node, start, scope);
            }
            _ => {}
        }
    }

    fn declaration(&mut self, node: Node, start: usize, scope: Scope) {
        let declarators: Vec<Node> = node
            .children_by_field_name("declarator", &mut node.walk())
            .collect();
        let is_alias = node.kind() == "type_definition";
        let first_name = declarators
            .first()
            .and_then(|&first| declared(first))
            .map(|(name, _)| self.words(name.byte_range()));
        let mut prefix = self.signature(start..declarators.first().map_or(start, Node::start_byte));
        if let Some(specifier) = node
            .child_by_field_name("type")
            .filter(|kind| kind.kind().ends_with("_specifier"))
        {
            let body = specifier.child_by_field_name("body");
            if body.is_some() || declarators.is_empty() {
                self.compound(specifier, start, first_name.as_deref(), scope);
            }
            prefix = body.map_or(prefix, |body| self.signature(start..body.start_byte()));
        }
        for (index, &declarator) in declarators.iter().enumerate() {
            let Some((name, is_function)) = declared(declarator) else {
                continue;
            };
            let kind = match () {
                () if is_alias => Kind::Type,
                () if is_function => Kind::Function,
                () if scope.in_type => Kind::Field,
                () => Kind::Variable,
            };
            let name = self.words(name.byte_range());
            let name = if is_function {
                without_arguments(&name)
            } else {
                name
            };
            let (end, body) = match node.child_by_field_name("body") {
                Some(_) => (declarator.end_byte(), Some(self.after(declarator, node))),
                None => {
                    let end = declarators
                        .get(index + 1)
                        .map_or(node.end_byte(), Node::start_byte);
                    let span = self.skeleton.span(declarator.start_byte()..end);
                    let braced = self.tokens[span.clone()]
                        .iter()
                        .any(|token| token.text == "{");
                    (
                        end,
                        braced.then(|| digest(self.tokens[span].iter().map(|token| token.text))),
                    )
                }
            };
            let declaration = format!("{prefix} {}", self.signature(declarator.start_byte()..end));
            let declaration = scope.access.to_owned() + declaration.trim_matches([' ', ',']);
            self.add(
                kind,
                qualified(scope.name, &name),
                declarator,
                declaration,
                body,
            );
        }
    }

    /// A digest of a function's default arguments, initialisers and body.
    fn after(&self, declarator: Node, definition: Node) -> u64 {
        let rest = children(definition)
            .into_iter()
            .filter(|child| child.start_byte() >= declarator.start_byte());
        digest(rest.map(|child| self.content(child)))
    }

    /// A struct, class, union or enum. One without a name takes that of its typedef or field.
    fn compound(&mut self, node: Node, start: usize, alias: Option<&str>, scope: Scope) {
        let own = node
            .child_by_field_name("name")
            .map(|name| self.words(name.byte_range()));
        let name = own
            .as_deref()
            .or(alias)
            .map(|name| qualified(scope.name, name));
        let body = node.child_by_field_name("body");
        let head = self.signature(start..body.map_or(node.end_byte(), |body| body.start_byte()));
        let inside = name.as_deref().unwrap_or(scope.name);
        let first = self.outline.symbols.len();
        match body {
            Some(list) if node.kind() == "enum_specifier" => {
                let scoped = head.contains("enum class") || head.contains("enum struct");
                self.enumerators(list, if scoped { inside } else { scope.name });
            }
            Some(list) => {
                let mut members = scope.inner(inside, true);
                members.access = access(node.kind());
                self.scope(list, members);
            }
            None => {}
        }
        let fields = self.outline.symbols[first..]
            .iter()
            .filter(|symbol| symbol.kind == Kind::Field);
        let layout = body.map(|_| digest(fields.map(|field| &field.name)));
        if let Some(name) = name {
            self.add(Kind::Type, name, node, head, layout);
        }
    }

    fn enumerators(&mut self, list: Node, scope: &str) {
        let mut numbering = Numbering::default();
        for node in children(list) {
            let text = |field| {
                node.child_by_field_name(field)
                    .map(|child| self.words(child.byte_range()))
            };
            if let Some(name) = text("name") {
                let declaration = format!("{name} = {}", numbering.value(text("value")));
                self.add(
                    Kind::EnumValue,
                    qualified(scope, &name),
                    node,
                    declaration,
                    None,
                );
            }
        }
    }
}

/// The [`Scope::access`] after a label, or at the start of a type of this kind.
fn access(word: &str) -> &'static str {
    match word {
        "private" | "class_specifier" => "private: ",
        "protected" => "protected: ",
        _ => "",
    }
}

/// The name inside a declarator, and whether it is a function's rather than, say, a pointer's to one.
fn declared(mut node: Node) -> Option<(Node, bool)> {
    let mut is_function = false;
    loop {
        match node.kind() {
            "operator_cast" => return Some((node.child_by_field_name("type")?, true)),
            "function_declarator" => is_function = true,
            "pointer_declarator" | "reference_declarator" | "array_declarator" => {
                is_function = false
            }
            kind if kind.ends_with("_declarator") => {}
            _ => return (!node.is_missing() && !node.is_error()).then_some((node, is_function)),
        }
        node = node
            .child_by_field_name("declarator")
            .or_else(|| children(node).into_iter().next())?;
    }
}

/// `cache<T>::get<4>` as `cache::get`, so that specialisations count as overloads.
fn without_arguments(name: &str) -> String {
    let (plain, operator) = name.split_at(name.find("operator").unwrap_or(name.len()));
    let mut depth = 0;
    let outside = |letter: &char| {
        depth += i32::from(*letter == '<');
        let outside = depth == 0;
        depth -= i32::from(*letter == '>');
        outside
    };
    plain
        .chars()
        .filter(outside)
        .chain(operator.chars())
        .collect()
}
