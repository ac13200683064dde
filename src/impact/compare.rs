//! Two outlines of a file, side by side.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::symbol::{Kind, Outline, Symbol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Removed,
    Changed,
    Added,
}

impl Verb {
    pub fn label(self) -> &'static str {
        match self {
            Self::Removed => "removed",
            Self::Changed => "changed",
            Self::Added => "added",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub file: String,
    pub symbol: String,
    pub change: Verb,
    pub kind: Kind,
    /// In the new file, or in the old one if the symbol is gone.
    pub line: usize,
    /// The declarations that only the old file has, and only the new one. Both are empty when
    /// just a body, an initialiser or a type's list of fields changed.
    pub old: Vec<String>,
    pub new: Vec<String>,
    /// The file that gained what this one lost, or the reverse.
    pub moved: Option<String>,
    /// Our patches and source files that name the symbol.
    pub used_by: Vec<String>,
}

impl Change {
    /// What changed, in a phrase.
    pub fn detail(&self) -> String {
        let (old, new) = (self.old.join("; "), self.new.join("; "));
        match (&self.moved, self.change) {
            (Some(file), Verb::Removed) => format!("moved to {file}"),
            (Some(file), _) => format!("moved from {file}"),
            (None, Verb::Removed) => old,
            (None, Verb::Added) => new,
            _ => match (old.is_empty(), new.is_empty(), self.kind) {
                (true, true, Kind::Type) => "its list of fields".into(),
                (true, true, Kind::Macro) => "its definitions".into(),
                (true, true, Kind::Target) => "its sources".into(),
                (true, true, Kind::Field | Kind::Variable) => "its initialiser".into(),
                (true, true, _) => "its body".into(),
                (true, false, _) => format!("gained {new}"),
                (false, true, _) => format!("lost {old}"),
                (false, false, _) => format!("{old} → {new}"),
            },
        }
    }
}

/// Overloads, a prototype and its definition, and the branches of an `#if` share a name.
#[derive(Default, PartialEq)]
struct Versions<'a> {
    declarations: BTreeSet<&'a str>,
    bodies: BTreeSet<(&'a str, u64)>,
    /// In order, since the value that a branch of an `#if` loses or gains may stand in another.
    values: Vec<&'a str>,
}

impl<'a> Versions<'a> {
    fn of(symbols: &[&'a Symbol]) -> Self {
        Self {
            values: symbols
                .iter()
                .filter(|symbol| matches!(symbol.kind, Kind::Macro | Kind::Variable | Kind::Field))
                .map(|symbol| &*symbol.declaration)
                .collect(),
            declarations: symbols.iter().map(|symbol| &*symbol.declaration).collect(),
            bodies: symbols
                .iter()
                .filter_map(|symbol| Some((&*symbol.declaration, symbol.body?)))
                .collect(),
        }
    }

    fn beyond(&self, other: &Self) -> Vec<String> {
        self.declarations
            .difference(&other.declarations)
            .map(|&text| text.to_owned())
            .collect()
    }
}

/// Removals first. The fields of a type that came or went whole are not listed.
pub fn compare(file: &str, old: &Outline, new: &Outline) -> Vec<Change> {
    let mut groups = BTreeMap::<(Kind, &str), [Vec<&Symbol>; 2]>::new();
    for (side, outline) in [old, new].into_iter().enumerate() {
        for symbol in &outline.symbols {
            groups.entry((symbol.kind, &symbol.name)).or_default()[side].push(symbol);
        }
    }
    let one_sided = |name: &str| {
        groups
            .get(&(Kind::Type, name))
            .is_some_and(|sides| sides.iter().any(Vec::is_empty))
    };
    let change = |(&(kind, name), [old, new]): (&(Kind, &str), &[Vec<&Symbol>; 2])| {
        let (before, after) = (Versions::of(old), Versions::of(new));
        let implied = kind == Kind::Field
            && name
                .rsplit_once("::")
                .is_some_and(|(owner, _)| one_sided(owner));
        (before != after && !implied).then(|| Change {
            file: file.to_owned(),
            symbol: name.to_owned(),
            change: match (old.is_empty(), new.is_empty()) {
                (true, _) => Verb::Added,
                (_, true) => Verb::Removed,
                _ => Verb::Changed,
            },
            kind,
            line: new.first().or(old.first()).map_or(1, |symbol| symbol.line),
            old: before.beyond(&after),
            new: after.beyond(&before),
            moved: None,
            used_by: Vec::new(),
        })
    };
    let mut changes: Vec<Change> = groups.iter().filter_map(change).collect();
    changes.sort_by_key(|change| (change.change, change.line));
    changes
}

/// Pairs a removal with an addition of the same declaration, where each is the only one.
pub fn mark_moves(changes: &mut [Change]) {
    let mut places = HashMap::<_, Vec<usize>>::new();
    for (index, change) in changes
        .iter()
        .enumerate()
        .filter(|(_, change)| change.change != Verb::Changed)
    {
        let declarations = [change.old.clone(), change.new.clone()].concat();
        places
            .entry((change.symbol.clone(), declarations))
            .or_default()
            .push(index);
    }
    for indices in places.values() {
        if let [first, second] = indices[..]
            && changes[first].change != changes[second].change
        {
            changes[first].moved = Some(changes[second].file.clone());
            changes[second].moved = Some(changes[first].file.clone());
        }
    }
}
