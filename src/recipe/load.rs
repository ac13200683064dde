//! Finding recipes, and merging each with those it extends.

use std::path::Path;

use toml::{Table, Value};

use super::Recipe;
use crate::toml_file::TomlFile;
use crate::{Error, Result, ResultExt, files};

/// Where a set keeps its recipes.
pub const FOLDER: &str = "recipes";
const MAX_DEPTH: usize = 16;
/// Names that `build/` and `dist/` use for other things.
const RESERVED: [&str; 3] = ["tree", "trees", "patches"];

/// The targets of the set at `root`, sorted. Files in subfolders are only there to be extended.
pub fn names(root: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in files::optional(fs_err::read_dir(root.join(FOLDER)))?
        .into_iter()
        .flatten()
    {
        let file = entry?.file_name();
        let name = file.to_str().and_then(|file| file.strip_suffix(".toml"));
        names.extend(
            name.filter(|name| !name.is_empty() && !name.starts_with('.'))
                .map(str::to_owned),
        );
    }
    names.sort();
    Ok(names)
}

impl Recipe {
    /// The recipe for `target`. With none named: the only recipe, or the one marked `default`.
    pub fn find(root: &Path, target: Option<&str>) -> Result<Self> {
        let names = names(root)?;
        if names.is_empty() {
            return Err(Error::invalid("this set has no recipe")
                .hint("describe the build in recipes/TARGET.toml"));
        }
        let targets = format!("the targets are {}", names.join(", "));
        match target {
            Some(target) if names.iter().any(|name| name == target) => Self::load(root, target),
            Some(target) => {
                Err(Error::invalid(format!("there is no recipe for `{target}`")).hint(targets))
            }
            None => {
                let mut recipes = Self::all(root)?;
                recipes.retain(|recipe| recipe.default || names.len() == 1);
                let [recipe] = recipes.try_into().map_err(|_| {
                    Error::invalid("name a target with --target")
                        .hint(targets)
                        .hint("or give exactly one recipe `default = true`")
                })?;
                Ok(recipe)
            }
        }
    }

    pub fn all(root: &Path) -> Result<Vec<Self>> {
        names(root)?
            .iter()
            .map(|name| Self::load(root, name))
            .collect()
    }

    fn load(root: &Path, target: &str) -> Result<Self> {
        let name = Path::new(FOLDER).join(format!("{target}.toml"));
        let failure = || format!("{} is not a valid recipe", name.display());
        if RESERVED.contains(&target) {
            return Err(
                Error::invalid(format!("a target cannot be called `{target}`")).context(failure()),
            );
        }
        let mut recipe: Self = read_merged(root, &name, 0)?.try_into().context(failure)?;
        recipe.target = target.to_owned();
        recipe.validate().context(failure)?;
        Ok(recipe)
    }
}

fn read_merged(root: &Path, name: &Path, depth: usize) -> Result<Table> {
    let file = TomlFile::read(&root.join(name), name.display())?;
    // Reading each file as a recipe of its own makes a mistake point at its line.
    let own: Recipe = file.parse()?;
    let mut table: Table = file.parse()?;
    let Some(extends) = own.extends else {
        return Ok(table);
    };
    let parent = name.with_file_name(extends.get_ref());
    if depth == MAX_DEPTH {
        return Err(file.error_at(
            Some(extends.span()),
            format!("`extends` goes in a circle, or more than {MAX_DEPTH} files deep"),
        ));
    }
    if !root.join(&parent).is_file() {
        return Err(file.error_at(
            Some(extends.span()),
            format!("{} does not exist", parent.display()),
        ));
    }
    let mut merged = read_merged(root, &parent, depth + 1)?;
    merged.remove("default");
    table.remove("extends");
    merge(&mut merged, table);
    Ok(merged)
}

/// Tables merge key by key; any other value replaces the inherited one.
fn merge(inherited: &mut Table, own: Table) {
    for (key, value) in own {
        match (inherited.get_mut(&key), value) {
            (Some(Value::Table(inherited)), Value::Table(own)) => merge(inherited, own),
            (_, value) => drop(inherited.insert(key, value)),
        }
    }
}
