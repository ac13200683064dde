//! Trying a selection out: its switches, its binary, and the base to hold it against.

mod engine;
mod group;
mod run;

use std::path::Path;

use crate::build::{Builder, doctor};
use crate::gate::Gate;
use crate::recipe::{self, Recipe};
use crate::selection::{Request, Selection};
use crate::set::Set;
use crate::switch::{Env, Model};
use crate::{Error, Result};
pub use engine::{Engine, command};
pub use run::Run;

/// This process's variables.
pub fn environment() -> Env {
    std::env::vars_os()
        .map(|(name, value)| {
            (
                name.to_string_lossy().into(),
                value.to_string_lossy().into(),
            )
        })
        .collect()
}

/// Where the engine runs.
#[derive(Clone, Debug)]
pub struct Target {
    pub recipe: Option<Recipe>,
    pub gpus: Vec<String>,
}

impl Target {
    /// This machine, whatever the recipes are for.
    pub fn host() -> Self {
        Self {
            recipe: None,
            gpus: doctor::gpus()
                .into_iter()
                .map(|gpu| gpu.architecture)
                .collect(),
        }
    }

    /// The named or default recipe. In a set with none, a name is `cpu` or a GPU's architecture,
    /// and no name is this machine.
    pub fn find(set: &Set, name: Option<&str>) -> Result<Self> {
        if !recipe::names(&set.root)?.is_empty() {
            let recipe = Recipe::find(&set.root, name)?;
            return Ok(Self {
                gpus: recipe.gpu.iter().cloned().collect(),
                recipe: Some(recipe),
            });
        }
        Ok(name.map_or_else(Self::host, |name| Self {
            recipe: None,
            gpus: (name != "cpu")
                .then(|| name.to_owned())
                .into_iter()
                .collect(),
        }))
    }
}

/// A selection on a target.
pub struct Subject<'a> {
    pub set: &'a Set,
    pub target: Target,
    pub request: Request,
    pub selection: Selection<'a>,
    pub model: Model<'a>,
}

impl<'a> Subject<'a> {
    pub fn new(set: &'a Set, target: Target, mut request: Request) -> Result<Self> {
        request.os = request
            .os
            .or(target.recipe.as_ref().map(|recipe| recipe.platform().os()));
        let selection = set.select(&request)?;
        let model = Model::new(&set.manifest, &selection, target.gpus.clone());
        Ok(Self {
            set,
            target,
            request,
            selection,
            model,
        })
    }

    fn recipe(&self) -> Result<&Recipe> {
        let missing = || {
            Error::invalid("this set has no recipe")
                .hint("describe the build and its gates in recipes/TARGET.toml")
        };
        self.target.recipe.as_ref().ok_or_else(missing)
    }

    /// The recipe's gates, or those of them that have these names.
    pub fn gates(&self, names: &[String]) -> Result<Vec<Gate>> {
        let Recipe { target, gates, .. } = self.recipe()?;
        if gates.is_empty() {
            return Err(
                Error::invalid(format!("the recipe {target} has no [[gate]]"))
                    .hint("declare a command whose output must not change"),
            );
        }
        let known: Vec<&str> = gates.iter().map(|gate| &*gate.name).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(
                Error::invalid(format!("the recipe {target} has no gate `{name}`"))
                    .hint(format!("its gates are {}", known.join(", "))),
            );
        }
        Ok(gates
            .iter()
            .filter(|gate| names.is_empty() || names.contains(&gate.name))
            .cloned()
            .collect())
    }

    /// The `prebuilt` binary, or else a build of `request`.
    pub fn engine(&self, prebuilt: Option<&Path>, request: &Request) -> Result<Engine> {
        match prebuilt {
            Some(binary) => Engine::prebuilt(binary),
            None => Engine::built(&Builder::new(self.set).build(self.recipe()?, request)?),
        }
    }

    /// The same selection without the patches that `drop` names.
    pub fn without(&self, drop: impl Fn(&str) -> bool) -> Request {
        let ids = self
            .selection
            .patches
            .iter()
            .map(|selected| selected.patch.id.clone());
        let (dropped, kept): (Vec<String>, _) = ids.partition(|id| drop(id));
        Request {
            with: kept,
            without: [dropped, self.request.without.clone()].concat(),
            ..self.request.clone()
        }
    }

    /// What all off must equal: the patches that have no switch, with any that they depend on.
    pub fn base_request(&self) -> Request {
        let mut dropped: Vec<&str> = self.model.switched_patches().collect();
        for selected in self.selection.patches.iter().rev() {
            if !dropped.contains(&&*selected.patch.id) {
                dropped.retain(|&id| selected.dependencies().all(|needed| needed != id));
            }
        }
        self.without(|id| dropped.contains(&id))
    }

    /// Turns off the switches that even the base has. The master is not used, so a "base" that
    /// has patches it should not have shows up as a difference.
    pub fn base_env(&self) -> Env {
        let dropped = self.base_request().without;
        self.model.off(|switch| {
            switch.layer
                || self
                    .model
                    .patch_of(switch)
                    .is_none_or(|id| dropped.iter().all(|gone| gone != id))
        })
    }
}
