//! Moves one patch's changes onto another tree, by a three-way merge of each file.

use bstr::BString;
use rustc_hash::FxHashMap;

use super::repeat;
use crate::patch::scope;
use crate::patch::write::is_binary;
use crate::tree::{File, Mode, Tree};
use crate::{Result, git, rename};

/// Where upstream moved the files that patches touch.
pub type Renames = FxHashMap<BString, BString>;

pub struct Merged {
    /// With markers, if there are conflicts.
    pub tree: Tree,
    /// With the patch's side of each conflict, so that nothing of the patch is missing.
    pub whole: Tree,
    /// Each path, and what kind of conflict it has.
    pub conflicts: Vec<(BString, String)>,
}

/// Where the file that was at `path` is in `onto`.
pub fn followed<'a>(path: &'a BString, onto: &Tree, renames: &'a Renames) -> &'a BString {
    let renamed = renames.get(path).filter(|_| onto.get(path).is_none());
    renamed.unwrap_or(path)
}

/// Does to `onto` what turned `before` into `after`. `label` names the patch in conflict markers.
pub fn merge(
    before: &Tree,
    after: &Tree,
    onto: &Tree,
    renames: &Renames,
    label: &str,
) -> Result<Merged> {
    let changes = before.diff(after)?;
    let own_renames = rename::find(&changes, |_| true)?;
    let upstream = |path: &BString| followed(path, onto, renames).clone();
    let (mut files, mut conflicts, mut sides) = (Vec::new(), Vec::new(), Vec::new());
    for change in changes
        .iter()
        .filter(|change| !own_renames.iter().any(|(from, _)| *from == change.path))
    {
        let (mut path, mut ancestor) = (change.path.clone(), change.old.as_ref());
        let mut ours = onto.get(&path);
        if let Some((from, _)) = own_renames.iter().find(|(_, to)| *to == change.path) {
            let source = upstream(from);
            // If upstream has a file of the new name too, that one and the patch's are merged as additions.
            if ours.is_none() || onto.get(&source).is_none() || source == path {
                (ancestor, ours) = (before.get(from), ours.or(onto.get(&source)));
            }
            files.extend((source != path).then_some((source, None)));
        } else if ancestor.is_some() {
            path = upstream(&path);
            ours = onto.get(&path);
        }
        let (file, conflict) = merge_file(ancestor, ours, change.new.as_ref(), label)?;
        if let Some(kind) = conflict {
            conflicts.push((path.clone(), kind));
            sides.push((
                path.clone(),
                patch_side(ancestor, ours, change.new.as_ref())?,
            ));
        }
        files.push((path, file));
    }
    let mut tree = onto.clone();
    files.sort_by_key(|(_, file)| file.is_some());
    for (path, file) in files {
        if tree.update([(&path, file)]).is_err() {
            conflicts.push((
                path,
                "upstream has a file where the patch needs a folder, or the reverse".into(),
            ));
        }
    }
    let mut whole = tree.clone();
    // A path that cannot be written is a conflict already.
    sides
        .into_iter()
        .for_each(|side| drop(whole.update([side])));
    Ok(Merged {
        tree,
        whole,
        conflicts,
    })
}

fn patch_side(
    ancestor: Option<&File>,
    ours: Option<&File>,
    theirs: Option<&File>,
) -> Result<Option<File>> {
    let [Some(old), Some(upstream), Some(patched)] = [ancestor, ours, theirs] else {
        return Ok(theirs.cloned());
    };
    let texts = [
        old.blob.bytes()?,
        upstream.blob.bytes()?,
        patched.blob.bytes()?,
    ];
    if texts.iter().any(|text| is_binary(text)) {
        return Ok(theirs.cloned());
    }
    let (text, _) = git::merge_text(texts.each_ref().map(|text| &**text), None)?;
    Ok(Some(File::new(patched.mode, text)))
}

pub fn same(a: Option<&File>, b: Option<&File>) -> Result<bool> {
    a.zip(b)
        .map_or(Ok(a.is_none() && b.is_none()), |(a, b)| a.same_as(b))
}

fn merge_file(
    ancestor: Option<&File>,
    ours: Option<&File>,
    theirs: Option<&File>,
    label: &str,
) -> Result<(Option<File>, Option<String>)> {
    if same(ancestor, ours)? || same(ours, theirs)? {
        return Ok((theirs.cloned(), None));
    }
    if same(ancestor, theirs)? && ours.is_some() {
        return Ok((ours.cloned(), None));
    }
    let [old, upstream, patched] = [ancestor, ours, theirs]
        .map(|file| file.map_or(Ok(Default::default()), |file| file.blob.bytes()));
    let (old, upstream, patched) = (old?, upstream?, patched?);
    let modes = [ancestor, ours, theirs].map(|file| file.map(|file| file.mode));
    let mode = if modes[0] == modes[1] {
        modes[2].or(modes[1])
    } else {
        modes[1].or(modes[2])
    }
    .unwrap_or(Mode::Regular);
    let both = ours.is_some() && theirs.is_some();
    if both
        && !modes.contains(&Some(Mode::Symlink))
        && (old == upstream || old == patched || upstream == patched)
    {
        return Ok((
            Some(File::new(
                mode,
                if old == upstream { patched } else { upstream },
            )),
            None,
        ));
    }
    if modes.contains(&Some(Mode::Symlink))
        || [&old, &upstream, &patched]
            .iter()
            .any(|bytes| is_binary(bytes))
    {
        return Ok((
            ours.cloned(),
            Some("both changed a binary file or link; upstream's is in place".into()),
        ));
    }
    if both {
        let (text, clean) =
            git::merge_text([&old, &upstream, &patched], Some(["upstream", label]))?;
        let conflict = match clean {
            true => scope::stray([&old, &patched], [&upstream, &text], scope::Way::Merged)
                .map(|stray| stray.to_string())
                .or_else(|| repeat::find([&old, &patched], [&upstream, &text]))
                .map(|doubt| format!("{doubt}; mend that if it is wrong")),
            false => Some("both changed the same lines".into()),
        };
        return Ok((Some(File::new(mode, text)), conflict));
    }
    // Markers round the whole file make sure that someone decides whether it stays.
    let line_end = |text: &[u8]| {
        if text.is_empty() || text.ends_with(b"\n") {
            &b""[..]
        } else {
            b"\n"
        }
    };
    let end = format!(">>>>>>> {label}\n");
    let text = [
        b"<<<<<<< upstream\n",
        &*upstream,
        line_end(&upstream),
        b"=======\n",
        &patched,
        line_end(&patched),
        end.as_bytes(),
    ]
    .concat();
    let kind = if ours.is_none() {
        "upstream deleted it, and the patch changes it"
    } else {
        "the patch deletes it, and upstream changed it"
    };
    Ok((Some(File::new(mode, text)), Some(kind.into())))
}
