//! The manifest's order after an export.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::manifest::Manifest;

/// The patches that have `commits` take each other's places in the commits' order. The rest of the
/// `old` ones stay where they are, unless a patch that they depend on has moved past them.
pub fn arrange<'a>(manifest: &'a Manifest, old: &[&'a str], commits: &'a [String]) -> Vec<&'a str> {
    let committed: FxHashSet<_> = commits.iter().map(String::as_str).collect();
    let mut order = interleave(old, commits, &committed);
    // A place, and the turn among those that wait for the patch there.
    let mut ranks: FxHashMap<_, _> = order
        .iter()
        .zip(0..)
        .map(|(id, at)| (*id, (at, 0)))
        .collect();
    let absent = manifest
        .patches
        .iter()
        .filter(|it| !committed.contains(&*it.id));
    for (patch, turn) in absent.zip(1..) {
        let variants = patch
            .variants
            .iter()
            .flat_map(|it| [&it.requires, &it.context]);
        let links = variants.chain([&patch.requires, &patch.context]).flatten();
        let last = links.filter_map(|id| ranks.get(&**id)).max().copied();
        if let (Some(last), Some(own)) = (last, ranks.get_mut(&*patch.id))
            && last > *own
        {
            *own = (last.0, turn);
        }
    }
    order.sort_by_key(|id| ranks[id]);
    order
}

fn interleave<'a>(
    old: &[&'a str],
    commits: &'a [String],
    committed: &FxHashSet<&str>,
) -> Vec<&'a str> {
    let known: FxHashSet<_> = old.iter().copied().collect();
    let (mut order, mut next) = (Vec::new(), commits.iter().map(String::as_str));
    for id in old {
        if !committed.contains(id) {
            order.push(*id);
            continue;
        }
        // New patches go in just before the known one that follows them.
        for id in next.by_ref() {
            order.push(id);
            if known.contains(id) {
                break;
            }
        }
    }
    order.extend(next);
    order
}
