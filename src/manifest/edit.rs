//! Changes to a manifest's text that keep its comments and layout.

use serde::Serialize;
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, Value};

use crate::{Error, Result, ResultExt};

/// The keys that move into a patch's first variant when it gains a second.
const VARIANT_KEYS: [&str; 6] = ["version", "file", "releases", "os", "strip", "as-quilt"];

pub struct Editor {
    document: DocumentMut,
    crlf: bool,
    /// Where the last search ended. Edits come in the order of the tables, so the next starts there.
    cursor: usize,
}

/// `value` as inline TOML.
pub fn inline(value: &impl Serialize) -> Value {
    fn convert(value: toml::Value) -> Value {
        match value {
            toml::Value::Table(table) => table
                .into_iter()
                .map(|(key, value)| (key, convert(value)))
                .collect(),
            toml::Value::Array(values) => values.into_iter().map(convert).collect(),
            plain => plain
                .to_string()
                .parse()
                .expect("TOML reads what it writes"),
        }
    }
    convert(toml::Value::try_from(value).expect("manifest values are plain data"))
}

/// Sets `key`, keeping the comment after its old value, or removes it.
pub fn put(table: &mut dyn TableLike, key: &str, value: Option<impl Into<Value>>) {
    let Some(mut value) = value.map(Into::into) else {
        table.remove(key);
        return tidy_inline(table);
    };
    match table.get_mut(key) {
        Some(Item::Value(old)) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        _ => {
            table.insert(key, Item::Value(value));
            tidy_inline(table);
        }
    }
}

/// The space before an inline table's `}` belongs to its last value, and must not end up before
/// a comma when a key is added.
fn tidy_inline(table: &mut dyn TableLike) {
    for value in table.iter_mut().filter_map(|(_, item)| item.as_value_mut()) {
        if value.decor().suffix().is_some_and(|suffix| {
            suffix
                .as_str()
                .is_some_and(|suffix| suffix.trim().is_empty())
        }) {
            value.decor_mut().clear();
        }
    }
}

/// Sets a list of strings, or removes an empty one.
pub fn put_list(table: &mut dyn TableLike, key: &str, list: &[String]) {
    let old = table.get(key).and_then(Item::as_array);
    if !old.map_or(list.is_empty(), |old| {
        old.iter()
            .map(Value::as_str)
            .eq(list.iter().map(|entry| Some(&**entry)))
    }) {
        put(
            table,
            key,
            (!list.is_empty()).then(|| list.iter().collect::<Array>()),
        );
    }
}

/// Entry `index` of a list of tables, in either of TOML's two spellings.
pub fn entry<'a>(
    table: &'a mut dyn TableLike,
    key: &str,
    index: usize,
) -> Option<&'a mut dyn TableLike> {
    table.get_mut(key)?.get_mut(index)?.as_table_like_mut()
}

/// Adds to a list of tables, on a line of its own.
pub fn push(table: &mut dyn TableLike, key: &str, mut entry: InlineTable) {
    entry.fmt();
    match table.entry(key).or_insert(Array::new().into()) {
        Item::ArrayOfTables(tables) => tables.push(entry.into_table()),
        Item::Value(Value::Array(list)) => {
            // A comment after the last entry belongs to the list's end, and stays with that entry.
            let trailing = list
                .trailing()
                .as_str()
                .unwrap_or_default()
                .trim_end()
                .to_owned();
            list.push_formatted(Value::from(entry).decorated(format!("{trailing}\n  "), ""));
            list.set_trailing_comma(true);
            list.set_trailing("\n");
        }
        _ => {}
    }
}

impl Editor {
    pub fn new(text: &str) -> Result<Self> {
        let mut document: DocumentMut = text.parse().context(|| "cannot read the manifest")?;
        for key in ["release", "patch"] {
            if let Some(item) = document.get_mut(key).filter(|item| item.is_array()) {
                *item = std::mem::take(item)
                    .into_array_of_tables()
                    .unwrap_or_default()
                    .into();
            }
        }
        Ok(Self {
            document,
            crlf: text.contains("\r\n"),
            cursor: 0,
        })
    }

    pub fn text(&self) -> String {
        let text = self.document.to_string();
        if self.crlf {
            text.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            text
        }
    }

    pub fn top(&mut self) -> &mut Table {
        self.document.as_table_mut()
    }

    fn tables(&mut self, key: &str) -> &mut ArrayOfTables {
        let item = self
            .document
            .entry(key)
            .or_insert(ArrayOfTables::new().into());
        item.as_array_of_tables_mut()
            .expect("`new` made it a list of tables")
    }

    fn find(&mut self, list: &str, key: &str, name: &str) -> Result<&mut Table> {
        let (start, tables) = (self.cursor, self.tables(list));
        let is_it = |index: &usize| {
            tables
                .get(*index)
                .and_then(|table| table.get(key)?.as_str())
                == Some(name)
        };
        let found = (start..tables.len()).chain(0..start).find(is_it);
        self.cursor = found.unwrap_or(start);
        let table = found.and_then(|index| self.tables(list).get_mut(index));
        table.ok_or_else(|| Error::invalid(format!("the manifest has no {list} `{name}`")))
    }

    pub fn release(&mut self, name: &str) -> Result<&mut Table> {
        self.find("release", "name", name)
    }

    pub fn patch(&mut self, id: &str) -> Result<&mut Table> {
        self.find("patch", "id", id)
    }

    /// The table that holds a variant's keys: the patch's own, if it has a plain `file`.
    pub fn variant(&mut self, id: &str, index: usize) -> Result<&mut dyn TableLike> {
        let patch = self.patch(id)?;
        if patch.contains_key("file") {
            return Ok(patch);
        }
        entry(patch, "variants", index)
            .ok_or_else(|| Error::invalid(format!("patch {id} has no variant {index}")))
    }

    /// Rewrites a patch that has a plain `file` as one with a single variant.
    pub fn spell_out_variants(&mut self, id: &str) -> Result<()> {
        let patch = self.patch(id)?;
        if patch.contains_key("file") {
            let (mut variant, mut comments) = (InlineTable::new(), String::new());
            for (key, item) in VARIANT_KEYS
                .iter()
                .filter_map(|key| patch.remove_entry(key))
            {
                let Item::Value(value) = item else { continue };
                let around = [key.leaf_decor().prefix(), value.decor().suffix()];
                let lines = around
                    .into_iter()
                    .filter_map(|text| text?.as_str())
                    .flat_map(str::lines);
                comments.extend(
                    lines
                        .map(str::trim)
                        .filter(|line| !line.is_empty())
                        .map(|line| format!("{line}\n")),
                );
                variant.insert(key.get(), value);
            }
            push(patch, "variants", variant);
            if let Some(mut key) = patch.key_mut("variants") {
                key.leaf_decor_mut().set_prefix(comments);
            }
        }
        Ok(())
    }

    /// Adds a copy of a variant, and returns its index.
    pub fn copy_variant(&mut self, id: &str, index: usize) -> Result<usize> {
        self.spell_out_variants(id)?;
        let values = self
            .variant(id, index)?
            .iter()
            .filter_map(|(key, item)| Some((key, item.as_value()?.clone())));
        let copy = values.collect();
        let patch = self.patch(id)?;
        push(patch, "variants", copy);
        Ok((0..)
            .take_while(|index| entry(patch, "variants", *index).is_some())
            .count()
            - 1)
    }

    /// Adds a `[[release]]` or `[[patch]]` table after the last one.
    pub fn append(&mut self, list: &str, table: Table) {
        self.tables(list).push(table);
    }

    /// Keeps the patches in `ids` and puts them in that order, each with its comments.
    pub fn arrange_patches(&mut self, ids: &[&str]) {
        let rank: rustc_hash::FxHashMap<&str, usize> = ids.iter().copied().zip(0..).collect();
        let rank = |table: &Table| rank.get(table.get("id")?.as_str()?).copied();
        let mut tables: Vec<Table> = std::mem::take(self.tables("patch"))
            .into_iter()
            .filter(|table| rank(table).is_some())
            .collect();
        if !tables.is_sorted_by_key(rank) {
            // Tables are printed in order of position; those that share one keep their order.
            let first = tables.iter().find_map(Table::position);
            tables.sort_by_key(rank);
            tables
                .iter_mut()
                .for_each(|table| set_position(table, first));
        }
        *self.tables("patch") = tables.into_iter().collect();
    }
}

fn set_position(table: &mut Table, position: Option<isize>) {
    table.set_position(position);
    let lists = table
        .iter_mut()
        .filter_map(|(_, item)| item.as_array_of_tables_mut());
    lists
        .flat_map(ArrayOfTables::iter_mut)
        .for_each(|inner| set_position(inner, position));
}
