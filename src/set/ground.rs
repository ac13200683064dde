//! A release's tree: the base with its layers, which is what a set's own patches stand on.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::{Set, Step};
use crate::digest::{ObjectId, Sha256};
use crate::lock::{LockedRelease, Pin};
use crate::manifest::Release;
use crate::series::{Series, Shelf};
use crate::source::{Fetched, Origin, Source, snapshot};
use crate::tree::Tree;
use crate::{Error, Result, ResultExt};

/// Sources that were fetched already, since releases often share a base.
pub type Memo = Mutex<FxHashMap<(Source, Option<ObjectId>, Option<Sha256>), Fetched>>;

#[derive(Debug)]
pub struct Ground {
    pub base: Tree,
    pub layers: Vec<Layer>,
    /// The base after all layers.
    pub tree: Tree,
    /// The base's, then the layers', as they were found.
    pub pins: Vec<Pin>,
}

/// A layer's patches, ready to apply.
#[derive(Debug)]
pub struct Layer {
    pub steps: Vec<Step>,
    pub(super) series: Series,
    commit: Option<ObjectId>,
    sha256: Option<Sha256>,
}

impl Set {
    /// For a process that ends with the set: freeing a large base file by file takes longer than
    /// leaving it to the system.
    pub fn never_free_sources(&self) {
        std::mem::forget(self.fetched.clone());
    }

    /// A source's files; see [`Source::fetch`].
    pub fn fetch(&self, source: &Source, pin: Option<&Pin>) -> Result<Fetched> {
        let pin = pin.filter(|pin| pin.source.same_origin(source));
        let key = (
            source.clone(),
            pin.and_then(|pin| pin.commit),
            pin.and_then(|pin| pin.sha256),
        );
        let memo = || self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(fetched) = memo().get(&key) {
            return Ok(fetched.clone());
        }
        let fetched = source.fetch(&self.context, &self.root, pin)?;
        // What was just resolved must not move again in this run.
        memo().insert(
            (source.clone(), fetched.commit, fetched.sha256),
            fetched.clone(),
        );
        memo().insert(key, fetched.clone());
        Ok(fetched)
    }

    /// The base that `pin` records, even if its folder was edited or removed since.
    pub fn pinned_base(&self, pin: &Pin) -> Result<Fetched> {
        let fetched = match pin.source.origin() {
            Origin::Folder(path) if !self.root.join(path).exists() => Fetched::default(),
            _ => self.fetch(&pin.source, Some(pin))?,
        };
        let old = match (pin.source.origin(), pin.sha256) {
            _ if fetched.tree.id()? == pin.tree => return Ok(fetched),
            (Origin::Folder(path), _) => snapshot::recall(
                &self.context,
                &self.root,
                &self.root.join(path),
                pin.tree,
                &fetched.tree,
            )?,
            (_, Some(sha256)) => pin.source.cached_archive(&self.context, sha256)?,
            _ => None,
        };
        let tree = old.ok_or_else(|| {
            Error::invalid(format!("{} is no longer the locked base, and tree {} is neither in the cache nor in the repository's history", pin.source, pin.tree))
                .hint("fetch the history if this is a shallow clone, or put the old base back and give the new one a place of its own")
        })?;
        Ok(Fetched {
            tree,
            commit: pin.commit,
            sha256: pin.sha256,
            doubt: None,
        })
    }

    /// Reads layer `number`, counted from 1.
    pub(super) fn layer(&self, number: usize, source: &Source, pin: Option<&Pin>) -> Result<Layer> {
        let read = || {
            let (series, fetched) = match source.origin() {
                Origin::Folder(path) => (
                    Series::on_disk(&self.root.join(path), source)?,
                    Fetched::default(),
                ),
                _ => {
                    let fetched = self.fetch(source, pin)?;
                    (
                        Series::read(&Shelf::Tree(fetched.tree.clone()), source)?,
                        fetched,
                    )
                }
            };
            let step = |item: &crate::series::Item| {
                Step::new(
                    format!("{} of layer {number}", item.file),
                    item.text(),
                    item.strip,
                    item.as_quilt.clone(),
                )
            };
            let steps: Vec<_> = series.items.iter().map(step).collect::<Result<_>>()?;
            // The lock has settled what a series in it does.
            let doubts = series.refuse_strays();
            let doubts = doubts.and_then(|()| steps.iter().try_for_each(Step::refuse_quote));
            if doubts.is_err() && pin.and_then(|pin| pin.series) != Some(series.digest()) {
                doubts?;
            }
            Ok::<_, Error>(Layer {
                steps,
                series,
                commit: fetched.commit,
                sha256: fetched.sha256,
            })
        };
        read().context(|| format!("cannot use layer {number} ({source})"))
    }

    /// Builds `release` from the files as they are, at the commits and downloads in `locked`.
    pub fn ground(&self, release: &Release, locked: Option<&LockedRelease>) -> Result<Ground> {
        let base = self.fetch(&release.base, locked.map(|locked| &locked.base))?;
        self.stack(
            &release.base,
            base,
            &release.layers,
            locked.map_or(&[], |locked| &locked.layers),
        )
    }

    /// The tree that a release's patches stood on when it was locked, whatever the manifest and its
    /// folders hold `now`. After a layer's folder was edited, it may lack files that no patch touches.
    pub fn locked_ground(&self, locked: &LockedRelease, now: &Ground) -> Result<Tree> {
        if locked.ground() == now.tree.id()? {
            return Ok(now.tree.clone());
        }
        match self.pinned_ground(locked) {
            Ok(ground) => Ok(ground.tree),
            Err(error) => snapshot::cached(&self.context, locked.ground(), &now.tree)?.ok_or(error),
        }
    }

    /// Builds a release as the lock records it, whatever the manifest and the base's folder hold now.
    pub fn pinned_ground(&self, locked: &LockedRelease) -> Result<Ground> {
        let sources: Vec<_> = locked.layers.iter().map(|pin| pin.source.clone()).collect();
        let ground = self.stack(
            &locked.base.source,
            self.pinned_base(&locked.base)?,
            &sources,
            &locked.layers,
        )?;
        match ground
            .pins
            .iter()
            .zip(locked.pins())
            .find(|(found, pinned)| found.tree != pinned.tree)
        {
            Some((_, pin)) => Err(Error::invalid(format!(
                "the layer {} no longer gives the locked tree",
                pin.source
            ))
            .hint("put the old layer back, and give the new one a place of its own")),
            None => Ok(ground),
        }
    }

    /// Applies layers to a base. Each takes its commit or download from a pin of the same origin.
    pub fn stack(
        &self,
        source: &Source,
        base: Fetched,
        layers: &[Source],
        pins: &[Pin],
    ) -> Result<Ground> {
        let pin = Pin {
            commit: base.commit,
            sha256: base.sha256,
            series: None,
            tree: base.tree.id()?,
            source: source.clone(),
        };
        if let Some(doubt) = base.doubt {
            let mut locked = self.lock_if_any()?.into_iter().flat_map(|it| &it.releases);
            if locked.all(|locked| locked.base.tree != pin.tree) {
                return Err(doubt);
            }
        }
        let mut ground = Ground {
            tree: base.tree.clone(),
            base: base.tree,
            layers: Vec::new(),
            pins: vec![pin],
        };
        for (number, source) in (1..).zip(layers) {
            let layer = self.layer(
                number,
                source,
                pins.iter().find(|pin| pin.source.same_origin(source)),
            )?;
            let misfit = || format!("layer {number} ({source}) does not fit this release");
            Series::verify("base_tree", layer.series.base_tree, &ground.tree).context(misfit)?;
            Step::apply_all(&layer.steps, &mut ground.tree)?;
            Series::verify("tree", layer.series.tree, &ground.tree).context(misfit)?;
            let series = Some(layer.series.digest());
            ground.pins.push(Pin {
                commit: layer.commit,
                sha256: layer.sha256,
                series,
                tree: ground.tree.id()?,
                source: source.clone(),
            });
            ground.layers.push(layer);
        }
        Ok(ground)
    }
}
