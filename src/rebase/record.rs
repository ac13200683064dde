//! Turns a finished rebase into changes to the manifest, the patch files and the lock.

use toml_edit::{Table, value};

use super::replay::{Rebased, Text};
use super::state::State;
use crate::manifest::edit::{entry, inline, push, put};
use crate::manifest::{Patch, Release, Releases, Retirement};
use crate::selection::{Selected, slug};
use crate::set::{Changes, Draft, Ground, Set};
use crate::{Result, pins};

struct Recorder<'a> {
    draft: Draft<'a>,
    state: &'a State,
    /// The releases afterwards.
    listed: Vec<&'a str>,
}

/// Also updates each report with its patch's new file.
pub fn changes(
    set: &Set,
    state: &State,
    ground: &Ground,
    rebased: &mut [Rebased<'_>],
) -> Result<Changes> {
    let mut listed = set.manifest.release_names();
    listed.extend((state.target != state.release).then_some(&*state.target));
    let mut recorder = Recorder {
        draft: set.draft()?,
        state,
        listed,
    };
    recorder.release(set.manifest.release(Some(&state.release))?)?;
    let mut gone = Vec::new();
    for patch in &set.manifest.patches {
        let mut own: Vec<_> = rebased
            .iter_mut()
            .filter(|rebased| rebased.selected.patch.id == patch.id)
            .collect();
        if !recorder.patch(patch, &mut own)? {
            gone.push(&*patch.id);
        }
    }
    recorder.switches();
    let mut draft = recorder.draft;
    draft.forget_links(|_, _, other| gone.contains(&other))?;
    draft.manifest.arrange_patches(
        &set.manifest
            .patches
            .iter()
            .map(|patch| &*patch.id)
            .filter(|id| !gone.contains(id))
            .collect::<Vec<_>>(),
    );
    let (new_set, mut changes) = draft.finish(&[(&state.target, ground)])?;
    changes.0.extend(
        pins::files::updates(&new_set, new_set.lock()?, set)?
            .into_iter()
            .map(|(path, content)| (path, Some(content))),
    );
    Ok(changes)
}

impl Recorder<'_> {
    fn release(&mut self, old: &Release) -> Result<()> {
        let State {
            target,
            pins,
            reason,
            number,
            movements,
            ..
        } = self.state;
        let is_new = *target != old.name;
        if is_new {
            self.draft
                .manifest
                .append("release", Table::from_iter([("name", value(target))]));
        }
        let table = self.draft.manifest.release(target)?;
        let layers: Vec<_> = pins[1..].iter().map(|pin| pin.source.clone()).collect();
        if is_new || pins[0].source != old.base {
            put(table, "base", Some(inline(&pins[0].source)));
        }
        if is_new || layers != old.layers {
            put(
                table,
                "layers",
                (!layers.is_empty()).then(|| inline(&layers)),
            );
        }
        // These two describe upstream's commit, and would be untrue of another.
        let base_stays = !movements.iter().any(|movement| movement.what == pins::BASE);
        put(
            table,
            "number",
            number
                .or(old.number.filter(|_| base_stays))
                .map(|number| number as i64),
        );
        put(table, "commit", old.commit.as_ref().filter(|_| base_stays));
        put(table, "pin-reason", reason.as_ref());
        Ok(())
    }

    /// Returns whether the patch stays in the manifest.
    fn patch(&mut self, patch: &Patch, rebased: &mut [&mut Rebased<'_>]) -> Result<bool> {
        let (
            id,
            State {
                release, target, ..
            },
        ) = (&patch.id, self.state);
        let is_absorbed = |rebased: &&mut Rebased<'_>| {
            matches!(rebased.text, Text::Gone) && rebased.report.retired.is_none()
        };
        let upstream = patch.is_upstream_in(release)
            || (!rebased.is_empty() && rebased.iter().all(is_absorbed));
        let elsewhere = self.listed.iter().any(|name| {
            name != target
                && (patch.is_upstream_in(name)
                    || patch.variants.iter().any(|variant| variant.serves(name)))
        });
        let has_more = patch.variants.len() > rebased.len()
            || self.draft.set.manifest.switches_of(id).next().is_some();
        if upstream && !elsewhere && !has_more {
            return Ok(false);
        }
        if upstream != patch.is_upstream_in(target) {
            let releases = Releases::covering(&self.listed, |name| {
                if name == target {
                    upstream
                } else {
                    patch.is_upstream_in(name)
                }
            });
            put(
                self.draft.manifest.patch(id)?,
                "upstream",
                releases.map(String::from),
            );
        }
        for variant in &patch.variants {
            let selected = Selected { patch, variant };
            match rebased
                .iter_mut()
                .find(|rebased| std::ptr::eq(rebased.selected.variant, variant))
            {
                Some(rebased) => self.variant(rebased)?,
                None => self.serve_target(&selected, variant.serves(release))?,
            }
        }
        Ok(true)
    }

    fn variant(
        &mut self,
        Rebased {
            selected,
            report,
            text,
        }: &mut Rebased<'_>,
    ) -> Result<()> {
        let (id, target) = (&selected.patch.id, &self.state.target);
        if let Some(reason) = &report.retired {
            let retirement = Retirement {
                release: target.clone(),
                what: crate::disk::excerpt(&report.lost).replace('\n', "; "),
                reason: reason.clone(),
            };
            push(
                self.draft.manifest.patch(id)?,
                "retired",
                inline(&retirement)
                    .as_inline_table()
                    .cloned()
                    .unwrap_or_default(),
            );
        }
        let Text::Rewritten(text) = text else {
            return self.serve_target(selected, matches!(text, Text::Kept));
        };
        let users = self
            .draft
            .set
            .manifest
            .variants()
            .filter(|(_, variant)| variant.file == selected.variant.file);
        let mut index = selected.variant_index();
        if users.count() > 1
            || self
                .listed
                .iter()
                .any(|name| name != target && selected.variant.serves(name))
        {
            let name = selected.variant.file.rsplit('/').next().unwrap_or_default();
            let files = (1..).map(|number| match number {
                1 => format!("{}/{name}", slug(target)),
                _ => format!("{}-{number}/{name}", slug(target)),
            });
            report.file = self.draft.free_name(files).expect("the names have no end");
            self.draft.add_patch(&report.file, text.clone())?;
            index = self.draft.fork_variant(selected, &self.listed, target)?;
            put(
                self.draft.manifest.variant(id, index)?,
                "file",
                Some(&report.file),
            );
        } else {
            self.draft.write_patch(&selected.variant.file, text.clone());
        }
        report.rewritten = true;
        self.draft.mark_regenerated(id, index)
    }

    /// Makes a variant's range hold the target release or not, and leaves the others as they are.
    fn serve_target(&mut self, selected: &Selected<'_>, wanted: bool) -> Result<()> {
        let (variant, target) = (selected.variant, &self.state.target);
        if variant.serves(target) == wanted {
            return Ok(());
        }
        self.draft.set_scope(
            &selected.patch.id,
            selected.variant_index(),
            &self.listed,
            |name| {
                if name == target {
                    wanted
                } else {
                    variant.serves(name)
                }
            },
        )
    }

    /// An added release has the switches of the one that it came from.
    fn switches(&mut self) {
        let State {
            release, target, ..
        } = self.state;
        for (index, switch) in self.draft.set.manifest.switches.iter().enumerate() {
            let Some(releases) = switch
                .releases
                .as_ref()
                .filter(|releases| releases.contains(release) != releases.contains(target))
            else {
                continue;
            };
            let wider = Releases::covering(&self.listed, |name| {
                releases.contains(if name == target { release } else { name })
            });
            if let Some((table, wider)) =
                entry(self.draft.manifest.top(), "switch", index).zip(wider)
            {
                put(table, "releases", Some(String::from(wider)));
            }
        }
    }
}
