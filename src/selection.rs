//! Which patches, in which variants, go onto which release.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::digest::Sha256;
use crate::manifest::{Manifest, Os, Patch, Release, Variant};
use crate::{Error, Result};

/// A selection as the user asks for it. The default is the default selection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub release: Option<String>,
    /// The host's, if none.
    pub os: Option<Os>,
    pub with: Vec<String>,
    pub without: Vec<String>,
    /// Leave all of the set's own patches out.
    pub unpatched: bool,
    /// Use the files as they are, whatever the lock says.
    pub unlocked: bool,
}

impl Request {
    /// The same on another system.
    #[must_use]
    pub fn on(&self, os: Os) -> Self {
        Self {
            os: Some(os),
            ..self.clone()
        }
    }

    /// The default patches of a release on a system.
    pub fn default_for(release: &str, os: Os) -> Self {
        Self {
            release: Some(release.into()),
            os: Some(os),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Selection<'a> {
    pub manifest: &'a Manifest,
    pub release: &'a Release,
    pub os: Os,
    pub unlocked: bool,
    /// In the order of application.
    pub patches: Vec<Selected<'a>>,
    pub left_out: Vec<(&'a Patch, LeftOut)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Selected<'a> {
    pub patch: &'a Patch,
    pub variant: &'a Variant,
}

/// Why a patch is not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LeftOut {
    /// No variant is for this release and system.
    NoVariant,
    /// The release has the change already.
    Upstream,
    Optional,
    Excluded,
}

fn clashes(a: &Patch, b: &Patch) -> bool {
    a.conflicts.contains(&b.id) || b.conflicts.contains(&a.id)
}

impl<'a> Selected<'a> {
    pub fn requires(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.patch
            .requires
            .iter()
            .chain(&self.variant.requires)
            .map(String::as_str)
    }

    pub fn context(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.patch
            .context
            .iter()
            .chain(&self.variant.context)
            .map(String::as_str)
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.requires().chain(self.context())
    }

    /// Adds the way out to the `error` of a patch that does not apply, if there is one.
    pub fn with_remedy(&self, error: Error) -> Error {
        match self.patch.optional {
            true => error.hint(format!(
                "if an earlier patch has changed, `lfpatch edit --with {}` merges this one; if it leans on another optional patch, `lfpatch check --fix` finds that",
                self.patch.id
            )),
            false => error,
        }
    }

    /// The variant's place among its patch's.
    pub fn variant_index(&self) -> usize {
        let position = self
            .patch
            .variants
            .iter()
            .position(|variant| std::ptr::eq(variant, self.variant));
        position.expect("a variant belongs to its patch")
    }
}

impl<'a> Selection<'a> {
    /// Resolves `request`, and enforces `requires`, `context` and `conflicts`.
    pub fn new(manifest: &'a Manifest, request: &Request) -> Result<Self> {
        let selection = Self::unchecked(manifest, request)?;
        for Selected { patch, .. } in &selection.patches {
            if let [first, second, ..] = patch
                .variants
                .iter()
                .filter(|variant| variant.matches(&selection.release.name, selection.os))
                .collect::<Vec<_>>()[..]
            {
                return Err(Error::invalid(format!(
                    "two variants of patch {} match {}: {} and {}",
                    patch.id,
                    selection.place(),
                    first.file,
                    second.file
                )));
            }
        }
        match &selection.violations(true)[..] {
            [] => Ok(selection),
            [only] => Err(selection.with_hint(Error::invalid(only))),
            several => Err(selection.with_hint(
                Error::invalid("these patches cannot be applied together")
                    .with_detail(several.join("\n")),
            )),
        }
    }

    /// Resolves `request` alone. Of overlapping variants, the first is taken.
    pub fn unchecked(manifest: &'a Manifest, request: &Request) -> Result<Self> {
        let ids = |names: &[String]| {
            names
                .iter()
                .map(|name| Ok(&*manifest.patch(name)?.id))
                .collect::<Result<FxHashSet<_>>>()
        };
        let (with, without) = (ids(&request.with)?, ids(&request.without)?);
        if let Some(id) = with.intersection(&without).next() {
            return Err(Error::invalid(format!(
                "patch {id} is named by both --with and --without"
            )));
        }
        let (release, os) = (
            manifest.release(request.release.as_deref())?,
            request.os.unwrap_or_else(Os::host),
        );
        let mut selection = Self {
            manifest,
            release,
            os,
            unlocked: request.unlocked,
            patches: Vec::new(),
            left_out: Vec::new(),
        };
        for patch in &manifest.patches {
            let asked_for = with.contains(&*patch.id);
            let why = match patch
                .variants
                .iter()
                .find(|variant| variant.matches(&release.name, os))
            {
                _ if patch.is_upstream_in(&release.name) => LeftOut::Upstream,
                None if asked_for => {
                    return Err(Error::invalid(format!(
                        "patch {} has no variant for {}",
                        patch.id,
                        selection.place()
                    )));
                }
                None => LeftOut::NoVariant,
                Some(_) if without.contains(&*patch.id) || (request.unpatched && !asked_for) => {
                    LeftOut::Excluded
                }
                Some(_) if patch.optional && !asked_for => LeftOut::Optional,
                Some(variant) => {
                    selection.patches.push(Selected { patch, variant });
                    continue;
                }
            };
            selection.left_out.push((patch, why));
        }
        Ok(selection)
    }

    /// What its request gives in a release of another state of the set, which may lack some patches.
    pub fn in_manifest<'m>(&self, manifest: &'m Manifest, release: &str) -> Result<Selection<'m>> {
        let known = |patch: &Patch| Some(manifest.patch(&patch.id).ok()?.id.clone());
        let taken = self.patches.iter().map(|it| it.patch);
        let excluded = self.left_out.iter();
        let excluded = excluded.filter(|(_, why)| *why == LeftOut::Excluded);
        let request = Request {
            with: taken.filter(|it| it.optional).filter_map(known).collect(),
            without: excluded.filter_map(|(it, _)| known(it)).collect(),
            ..Request::default_for(release, self.os)
        };
        Selection::unchecked(manifest, &request)
    }

    /// Its patches, marked `true`, among the default ones that were left out by choice, in order.
    pub fn with_excluded(&self) -> Vec<(Selected<'a>, bool)> {
        let kept: FxHashSet<_> = self.patches.iter().map(|it| &it.patch.id).collect();
        let by_choice = |patch: &Patch| {
            !patch.optional && !self.patches.iter().any(|it| clashes(it.patch, patch))
        };
        let excluded = self
            .left_out
            .iter()
            .filter(|(patch, why)| *why == LeftOut::Excluded && by_choice(patch));
        let excluded: FxHashSet<_> = excluded.map(|(patch, _)| &patch.id).collect();
        let member = |patch: &'a Patch| {
            let is_kept = kept.contains(&patch.id);
            let mut variants = patch.variants.iter();
            let variant = variants.find(|variant| variant.matches(&self.release.name, self.os))?;
            (is_kept || excluded.contains(&patch.id))
                .then_some((Selected { patch, variant }, is_kept))
        };
        self.manifest.patches.iter().filter_map(member).collect()
    }

    /// The selections that between them cover a release: the default one of each system, this
    /// system's first, and then one for each optional patch, whose id comes with it.
    pub fn covering(manifest: &'a Manifest, release: &str) -> Result<Vec<(Self, Option<&'a str>)>> {
        let mut systems = Os::ALL;
        systems.sort_by_key(|os| *os != Os::host());
        let (mut defaults, mut extras) = (Vec::new(), Vec::new());
        for os in systems {
            let default = Self::unchecked(manifest, &Request::default_for(release, os))?;
            for (patch, _) in default
                .left_out
                .iter()
                .filter(|(_, why)| *why == LeftOut::Optional)
            {
                extras.push((
                    Self::unchecked(manifest, &default.request_with(&[&patch.id])?)?,
                    Some(&*patch.id),
                ));
            }
            defaults.push((default, None));
        }
        let mut seen = FxHashSet::default();
        let variants = |selection: &Self| {
            selection
                .patches
                .iter()
                .map(|selected| std::ptr::from_ref(selected.variant))
                .collect::<Vec<_>>()
        };
        Ok(defaults
            .into_iter()
            .chain(extras)
            .filter(|(selection, id)| seen.insert((variants(selection), *id)))
            .collect())
    }

    /// The request that adds these optional patches to the default ones: with the optional patches
    /// that they depend on, and without those that conflict with them and all that depends on those.
    pub fn request_with(&self, ids: &[&str]) -> Result<Request> {
        let mut request = Request {
            with: ids.iter().map(ToString::to_string).collect(),
            unlocked: self.unlocked,
            ..Request::default_for(&self.release.name, self.os)
        };
        loop {
            let selection = Self::unchecked(self.manifest, &request)?;
            let (asked, other): (Vec<&Selected<'_>>, Vec<_>) = selection
                .patches
                .iter()
                .partition(|selected| request.with.contains(&selected.patch.id));
            let optional = selection
                .left_out
                .iter()
                .filter(|(_, why)| *why == LeftOut::Optional)
                .map(|(patch, _)| &patch.id);
            let needed: Vec<_> = optional
                .filter(|id| {
                    asked
                        .iter()
                        .any(|selected| selected.dependencies().any(|other| other == *id))
                })
                .cloned()
                .collect();
            let must_go = |selected: &&Selected<'_>| {
                asked
                    .iter()
                    .any(|wanted| clashes(wanted.patch, selected.patch))
                    || selected
                        .dependencies()
                        .any(|id| request.without.iter().any(|gone| gone == id))
            };
            let dropped: Vec<_> = other
                .into_iter()
                .filter(must_go)
                .map(|selected| selected.patch.id.clone())
                .collect();
            if needed.is_empty() && dropped.is_empty() {
                return Ok(request);
            }
            request.with.extend(needed);
            request.without.extend(dropped);
        }
    }

    /// The release and the system, in words.
    pub fn place(&self) -> String {
        format!("release {} on {}", self.release.name, self.os)
    }

    /// Every broken `requires`, `context` and `conflicts`; with `order`, also those that point ahead.
    pub fn violations(&self, order: bool) -> Vec<String> {
        let mut found = Vec::new();
        if self.patches.iter().all(|selected| {
            selected.patch.conflicts.is_empty() && selected.dependencies().next().is_none()
        }) {
            return found;
        }
        let position: FxHashMap<&str, usize> = self
            .patches
            .iter()
            .map(|selected| &*selected.patch.id)
            .zip(0..)
            .collect();
        let absent: FxHashMap<&str, LeftOut> = self
            .left_out
            .iter()
            .map(|(patch, why)| (&*patch.id, *why))
            .collect();
        for (index, selected) in self.patches.iter().enumerate() {
            let id = &selected.patch.id;
            let links = selected
                .requires()
                .map(|other| (other, true))
                .chain(selected.context().map(|other| (other, false)));
            for (other, required) in links {
                let trouble = match absent.get(other) {
                    None if order && position[other] >= index => "does not come before it".into(),
                    Some(LeftOut::Excluded) => "is left out".into(),
                    Some(LeftOut::Optional) => format!("is optional: add --with {other}"),
                    // Text can lean only on a patch that exists here.
                    Some(LeftOut::NoVariant) if required => {
                        format!("has no variant for {}", self.place())
                    }
                    _ => continue,
                };
                found.push(format!(
                    "patch {id} {} {other}, which {trouble}",
                    if required {
                        "requires"
                    } else {
                        "needs the context of"
                    }
                ));
            }
            let clashes = selected
                .patch
                .conflicts
                .iter()
                .filter(|other| position.contains_key(other.as_str()));
            found.extend(clashes.map(|other| format!("patch {id} conflicts with {other}")));
        }
        found
    }

    /// Names all that would have to go along with the excluded patches.
    fn with_hint(&self, error: Error) -> Error {
        let excluded = self
            .left_out
            .iter()
            .filter(|(_, why)| *why == LeftOut::Excluded);
        let mut gone: FxHashSet<&str> = excluded.map(|(patch, _)| &*patch.id).collect();
        let dependents = self.patches.iter().filter(|selected| {
            selected.dependencies().any(|id| gone.contains(id)) && gone.insert(&selected.patch.id)
        });
        match dependents
            .map(|selected| &*selected.patch.id)
            .collect::<Vec<_>>()[..]
        {
            [] => error,
            ref ids => error.hint(format!(
                "leave out the patches that depend on it too: --without {}",
                ids.join(",")
            )),
        }
    }

    /// Identifies the patch files, their order and their options, but not their bytes.
    pub fn digest(&self) -> Sha256 {
        let mut text = Vec::new();
        for Selected { variant, .. } in &self.patches {
            for field in [&variant.file, &variant.strip.to_string()]
                .into_iter()
                .chain(&variant.as_quilt)
            {
                text.extend_from_slice(field.as_bytes());
                text.push(0);
            }
            text.push(b'\n');
        }
        Sha256::of(text)
    }

    /// A stable name that is safe as a folder's: `default`, or the release and a digest.
    pub fn name(&self) -> String {
        let default = Self::unchecked(self.manifest, &Request::default());
        if default.is_ok_and(|default| {
            default.release.name == self.release.name && default.digest() == self.digest()
        }) {
            return "default".into();
        }
        let digest = Sha256::of(format!("{}\0{}", self.release.name, self.digest()));
        format!("{}-{}", slug(&self.release.name), digest.short())
    }
}

/// `text` cut down to what is safe in a file name.
pub fn slug(text: &str) -> String {
    const MAX_WORDS: usize = 8;
    let words = text
        .split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
        .filter(|word| !word.is_empty());
    let slug = words.take(MAX_WORDS).collect::<Vec<_>>().join("-");
    if slug.is_empty() {
        "unnamed".into()
    } else {
        format!("{slug:.60}")
    }
}
