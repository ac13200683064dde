//! Which way a pin moved, and the other files that repeat it.

pub mod files;
pub mod merges;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::git::Mirror;
use crate::lock::Pin;
use crate::set::Set;
use crate::source::Origin;

/// What a [`Movement`] calls the base.
pub const BASE: &str = "the base";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Forward,
    Backward,
    Diverged,
    /// One end is not a git commit, or the history between them is missing.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Movement {
    /// `the base` or `layer N`.
    pub what: String,
    pub from: String,
    pub to: String,
    pub direction: Direction,
}

impl fmt::Display for Movement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, from, to, .. } = self;
        match self.direction {
            Direction::Forward => write!(f, "{what} moves forward, from {from} to {to}"),
            Direction::Backward => write!(f, "{what} moves backward, from {from} to {to}"),
            Direction::Diverged => write!(
                f,
                "{what} moves from {from} to {to}, which does not descend from it"
            ),
            Direction::Unknown => write!(
                f,
                "{what} moves from {from} to {to}; without git history, its ancestry cannot be known"
            ),
        }
    }
}

/// How each pin of a release moved, base first. Pins that stayed are left out.
pub fn movements<'a>(
    set: &Set,
    old: impl Iterator<Item = &'a Pin>,
    new: impl Iterator<Item = &'a Pin>,
) -> Result<Vec<Movement>> {
    let mut movements = Vec::new();
    for (index, (old, new)) in old
        .zip(new)
        .enumerate()
        .filter(|(_, (old, new))| name(old) != name(new))
    {
        movements.push(Movement {
            what: what(index),
            from: name(old),
            to: name(new),
            direction: direction(set, old, new)?,
        });
    }
    Ok(movements)
}

fn name(pin: &Pin) -> String {
    match (pin.commit, pin.series) {
        (Some(commit), _) => commit.short(),
        (_, Some(series)) => format!("series {}", series.short()),
        _ => format!("tree {}", pin.tree.short()),
    }
}

/// What a release's pin is called, by its place among them.
fn what(index: usize) -> String {
    match index {
        0 => BASE.into(),
        _ => format!("layer {index}"),
    }
}

fn direction(set: &Set, old: &Pin, new: &Pin) -> Result<Direction> {
    let (Some(from), Some(to), Origin::Git { url, rev }) =
        (old.commit, new.commit, new.source.origin())
    else {
        return Ok(Direction::Unknown);
    };
    let mirror = Mirror::open(&set.context, &set.root, url)?;
    mirror.require(to, rev)?;
    Ok(
        match (mirror.descends(to, from)?, mirror.descends(from, to)?) {
            (Some(true), _) => Direction::Forward,
            (_, Some(true)) => Direction::Backward,
            (Some(false), Some(false)) => Direction::Diverged,
            _ => Direction::Unknown,
        },
    )
}
