//! Source trees in memory, named by their git tree ids.
//!
//! A [`Tree`] is cheap to clone and to change: copies share every folder that they have in
//! common, and a file's bytes stay where they are until someone asks for them.

mod blob;
mod diff;
mod file;
pub mod path;

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use bstr::{BString, ByteSlice};
use rayon::prelude::*;

use crate::digest::{ObjectId, TreeId};
use crate::{Error, Result};
pub use blob::{Blob, Store};
pub use diff::Change;
pub(crate) use diff::split;
pub use file::{File, FileId, Mode, id_of};

#[derive(Clone, Debug)]
pub enum Node {
    File(File),
    Folder(Tree),
}

pub type Entry = (Arc<[u8]>, Node);

/// A folder. Empty folders are kept, though they do not count towards the id, as in git.
#[derive(Clone, Debug, Default)]
pub struct Tree(Arc<Folder>);

#[derive(Clone, Debug, Default)]
struct Folder {
    /// Sorted by name.
    entries: Vec<Entry>,
    /// The commit of the git submodule that this empty folder stands for.
    submodule: Option<ObjectId>,
    id: OnceLock<TreeId>,
}

/// The id of a tree without files.
const EMPTY: TreeId = crate::digest::Digest(
    *b"\x4b\x82\x5d\xc6\x42\xcb\x6e\xb9\xa0\x60\xe5\x4b\xf8\xd6\x92\x88\xfb\xee\x49\x04",
);

impl Tree {
    /// The names must be distinct.
    pub fn from_entries(mut entries: Vec<Entry>) -> Self {
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Self(Arc::new(Folder {
            entries,
            ..Folder::default()
        }))
    }

    /// A tree of files whose bytes are in `store`. A path with no file is an empty folder.
    pub fn stored(
        files: impl IntoIterator<Item = (BString, Option<FileId>)>,
        store: &Arc<dyn Store>,
    ) -> Result<Self> {
        let (mut tree, mut files) = (Self::default(), Vec::from_iter(files));
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (path, file) in files {
            match file {
                Some(FileId { mode, blob }) => tree.insert(
                    path,
                    File {
                        mode,
                        blob: Blob::stored(store.clone(), blob),
                    },
                )?,
                None => tree.insert_folder(&path)?,
            }
        }
        Ok(tree)
    }

    pub fn submodule(commit: ObjectId) -> Self {
        Self(Arc::new(Folder {
            submodule: Some(commit),
            ..Folder::default()
        }))
    }

    pub fn submodule_commit(&self) -> Option<ObjectId> {
        self.0.submodule
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    pub fn child(&self, name: &[u8]) -> Option<&Node> {
        self.0
            .position(name)
            .ok()
            .map(|index| &self.0.entries[index].1)
    }

    pub fn node(&self, path: &[u8]) -> Option<&Node> {
        match path.split_once_str("/") {
            None => self.child(path),
            Some((name, rest)) => match self.child(name)? {
                Node::Folder(folder) => folder.node(rest),
                Node::File(_) => None,
            },
        }
    }

    pub fn get(&self, path: impl AsRef<[u8]>) -> Option<&File> {
        match self.node(path.as_ref())? {
            Node::File(file) => Some(file),
            Node::Folder(_) => None,
        }
    }

    pub fn folder(&self, path: impl AsRef<[u8]>) -> Option<&Self> {
        match self.node(path.as_ref())? {
            Node::Folder(folder) => Some(folder),
            Node::File(_) => None,
        }
    }

    /// Adds or replaces a file. Its parents are created, and must not be files or links.
    pub fn insert(&mut self, path: impl AsRef<[u8]>, file: File) -> Result<()> {
        self.insert_node(path.as_ref(), Node::File(file))
    }

    /// Creates a folder, unless it exists.
    pub fn insert_folder(&mut self, path: &[u8]) -> Result<()> {
        match self.folder(path) {
            Some(_) => Ok(()),
            None => self.insert_node(path, Node::Folder(Self::default())),
        }
    }

    fn insert_node(&mut self, path: &[u8], node: Node) -> Result<()> {
        let blocked = |end: usize, what: &str| {
            let (path, obstacle) = (path.as_bstr(), path[..end].as_bstr());
            Err(Error::invalid(format!(
                "cannot create {path}: {obstacle} is {what}"
            )))
        };
        let (mut folder, mut start) = (self.edit(), 0);
        for end in memchr::memchr_iter(b'/', path) {
            folder = match folder.slot(&path[start..end]) {
                Node::Folder(tree) if tree.0.submodule.is_some() => {
                    return blocked(end, "a submodule");
                }
                Node::Folder(tree) => tree.edit(),
                Node::File(file) if file.mode == Mode::Symlink => return blocked(end, "a symlink"),
                Node::File(_) => return blocked(end, "a file"),
            };
            start = end + 1;
        }
        match folder.slot(&path[start..]) {
            Node::Folder(tree) if !tree.entries().is_empty() => {
                return blocked(path.len(), "a folder");
            }
            slot => *slot = node,
        }
        Ok(())
    }

    /// Removes a file, and the folders that this leaves empty.
    pub fn remove(&mut self, path: &[u8]) {
        if self.get(path).is_none() {
            return;
        }
        let (name, rest) = path.split_once_str("/").unwrap_or((path, b""));
        let folder = self.edit();
        let index = folder.position(name).expect("the file was just found");
        if let Node::Folder(child) = &mut folder.entries[index].1 {
            child.remove(rest);
            if !child.entries().is_empty() {
                return;
            }
        }
        folder.entries.remove(index);
    }

    /// Sets or removes many files. Removals go first, so a file can take a folder's place.
    pub fn update<P: AsRef<[u8]>>(
        &mut self,
        files: impl IntoIterator<Item = (P, Option<File>)>,
    ) -> Result<()> {
        let mut additions = Vec::new();
        for (path, file) in files {
            match file {
                Some(file) => additions.push((path, file)),
                None => self.remove(path.as_ref()),
            }
        }
        additions
            .into_iter()
            .try_for_each(|(path, file)| self.insert(path, file))
    }

    /// The files whose paths `takes` accepts, with no empty folders.
    #[must_use]
    pub fn only(&self, takes: &impl Fn(&[u8]) -> bool) -> Self {
        self.only_from(&mut Vec::new(), takes)
    }

    fn only_from(&self, path: &mut Vec<u8>, takes: &impl Fn(&[u8]) -> bool) -> Self {
        let length = path.len();
        let keep = |(name, node): &Entry| {
            path.truncate(length);
            path.extend_from_slice(name);
            let node = match node {
                Node::File(_) => takes(path).then(|| node.clone()),
                Node::Folder(folder) => {
                    path.push(b'/');
                    let folder = folder.only_from(path, takes);
                    (!folder.entries().is_empty()).then_some(Node::Folder(folder))
                }
            };
            node.map(|node| (name.clone(), node))
        };
        Self::from_entries(self.entries().iter().filter_map(keep).collect())
    }

    fn edit(&mut self) -> &mut Folder {
        let folder = Arc::make_mut(&mut self.0);
        folder.id = OnceLock::new();
        folder
    }

    /// Calls `visit` with the path of every file and folder, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&[u8], &'a Node)) {
        self.walk_from(&mut Vec::new(), visit);
    }

    fn walk_from<'a>(&'a self, path: &mut Vec<u8>, visit: &mut impl FnMut(&[u8], &'a Node)) {
        let length = path.len();
        for (name, node) in self.entries() {
            path.extend_from_slice(name);
            visit(path, node);
            if let Node::Folder(folder) = node {
                path.push(b'/');
                folder.walk_from(path, visit);
            }
            path.truncate(length);
        }
    }

    /// Every file and link, with its path.
    pub fn files(&self) -> Vec<(BString, &File)> {
        let mut files = Vec::new();
        self.walk(&mut |path, node| {
            if let Node::File(file) = node {
                files.push((path.into(), file));
            }
        });
        files
    }

    /// The id that git gives this tree. Files whose ids are not known yet are read, in parallel.
    pub fn id(&self) -> Result<TreeId> {
        if let Some(id) = self.0.id.get() {
            return Ok(*id);
        }
        let unknown = |node: &&Node| match node {
            Node::File(file) => file.blob.known_id().is_none(),
            Node::Folder(folder) => folder.0.id.get().is_none(),
        };
        let pending: Vec<&Node> = self
            .entries()
            .iter()
            .map(|entry| &entry.1)
            .filter(unknown)
            .collect();
        if pending.len() > 1 {
            pending.par_iter().try_for_each(|node| match node {
                Node::File(file) => file.blob.id().map(drop),
                Node::Folder(folder) => folder.id().map(drop),
            })?;
        }
        let id = ObjectId::of_object("tree", &self.git_object()?);
        Ok(*self.0.id.get_or_init(|| id))
    }

    /// This folder as the body of a git tree object.
    pub fn git_object(&self) -> Result<Vec<u8>> {
        let mut rows = Vec::with_capacity(self.entries().len());
        for (name, node) in self.entries() {
            let (mode, id) = match node {
                Node::File(file) => (file.mode.octal(), file.blob.id()?),
                Node::Folder(folder) => match folder.0.submodule {
                    Some(commit) => ("160000", commit),
                    None if folder.id()? == EMPTY => continue,
                    None => ("40000", folder.id()?),
                },
            };
            rows.push((&**name, mode, id));
        }
        rows.sort_by(|a, b| git_order((a.0, a.1 == "40000"), (b.0, b.1 == "40000")));
        let mut object = Vec::with_capacity(rows.len() * 48);
        for (name, mode, id) in rows {
            for part in [mode.as_bytes(), b" ", name, b"\0", &id.0] {
                object.extend_from_slice(part);
            }
        }
        Ok(object)
    }
}

/// Git sorts a folder as if its name ended in a slash.
fn git_order(a: (&[u8], bool), b: (&[u8], bool)) -> Ordering {
    let shared = a.0.len().min(b.0.len());
    let next = |(name, folder): (&[u8], bool)| name.get(shared).copied().or(folder.then_some(b'/'));
    a.0[..shared]
        .cmp(&b.0[..shared])
        .then(next(a).cmp(&next(b)))
}

impl Folder {
    fn position(&self, name: &[u8]) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| (*entry.0).cmp(name))
    }

    /// The entry `name`, made an empty folder if it is missing.
    fn slot(&mut self, name: &[u8]) -> &mut Node {
        let index = self.position(name).unwrap_or_else(|index| {
            self.entries
                .insert(index, (name.into(), Node::Folder(Tree::default())));
            index
        });
        &mut self.entries[index].1
    }
}
