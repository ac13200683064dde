//! The repository that a set or a folder lies in.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use bstr::{BString, ByteSlice};
use git2::{Repository, RepositoryState};
use rustc_hash::FxHashSet;

use super::{Reader, init, open_or_create_bare, to_oid};
use crate::digest::TreeId;
use crate::files::Guard;
use crate::tree::{File, FileId, Tree, path};
use crate::{Context, Result, ResultExt};

/// A folder, seen from the repository around it.
pub struct Enclosing {
    repository: Repository,
    /// The folder's path in the work tree.
    pub prefix: BString,
}

impl Enclosing {
    /// `None` outside any work tree.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        init()?;
        let folder = fs_err::canonicalize(folder)?;
        let repository = match Repository::discover(&folder) {
            Err(error) if error.code() == git2::ErrorCode::NotFound => return Ok(None),
            found => found.context(|| {
                format!("cannot read the git repository around {}", folder.display())
            })?,
        };
        let top = repository.workdir().map(fs_err::canonicalize).transpose()?;
        let relative = top.and_then(|top| folder.strip_prefix(top).ok());
        let names = relative.map(|relative| {
            relative
                .iter()
                .map(|name| name.as_encoded_bytes())
                .collect::<Vec<_>>()
        });
        Ok(names.map(|names| Self {
            repository,
            prefix: names.join(&b'/').into(),
        }))
    }

    /// Like [`Self::find`], but also `None` if the repository ignores the folder and tracks nothing
    /// in it, as for an unpacked download.
    pub fn holding(folder: &Path) -> Result<Option<Self>> {
        let Some(this) = Self::find(folder)? else {
            return Ok(None);
        };
        let inside = [&this.prefix, &b"/"[..]].concat();
        let repository = &this.repository;
        let is_held = this.prefix.is_empty()
            || !repository.is_path_ignored(inside.to_path_lossy())?
            || (repository.index()?.iter())
                .any(|entry| entry.path.starts_with(&inside) || entry.path == this.prefix);
        Ok(is_held.then_some(this))
    }

    /// The file `path` of the folder as it was at `rev`, if it existed.
    pub fn file_at(&self, rev: &str, path: &str) -> Result<Option<Vec<u8>>> {
        let top = self
            .repository
            .revparse_single(rev)
            .and_then(|object| object.peel_to_tree());
        let top = top.context(|| format!("the repository has no revision `{rev}`"))?;
        let entry = top
            .get_path(&path::join(&self.prefix, path.as_bytes()).to_path_lossy())
            .ok();
        entry
            .map(|entry| Ok(self.repository.find_blob(entry.id())?.content().to_vec()))
            .transpose()
    }

    /// The checked-out commit and its first parents, newest first.
    pub fn history(&self) -> impl Iterator<Item = String> {
        let head = self
            .repository
            .head()
            .and_then(|head| head.peel_to_commit())
            .ok();
        std::iter::successors(head, |commit| commit.parent(0).ok())
            .map(|commit| commit.id().to_string())
    }

    /// The sides of the merge, rebase or cherry-pick that git is in, and of the merges since `rev`.
    /// With no `rev`, only the last commit is looked at.
    pub fn merged_sides(&self, rev: Option<&str>) -> Vec<Side> {
        let repository = &self.repository;
        let commit = |rev: &str| repository.revparse_single(rev).ok()?.peel_to_commit().ok();
        let mut sides = Vec::new();
        let mut add =
            |ancestor: Option<git2::Oid>, both: [git2::Oid; 2], merge: Option<git2::Oid>| {
                let ancestor = ancestor.or_else(|| repository.merge_base(both[0], both[1]).ok());
                sides.extend(both.into_iter().filter_map(|commit| {
                    Some(Side {
                        ancestor: ancestor?.to_string(),
                        commit: commit.to_string(),
                        merge: merge.map(|id| id.to_string()),
                    })
                }));
            };
        // Git may leave `REBASE_HEAD` behind.
        let is_busy = repository.state() != RepositoryState::Clean;
        if let Some(head) = commit("HEAD").filter(|_| is_busy) {
            for name in ["MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD"] {
                if let Some(other) = commit(name) {
                    let picked = other.parent_id(0).ok().filter(|_| name != "MERGE_HEAD");
                    add(picked, [head.id(), other.id()], None);
                }
            }
        }
        let since = || {
            let Some(rev) = rev else {
                return Some(vec![commit("HEAD")?]);
            };
            let mut walk = repository.revwalk().ok()?;
            walk.push_head().ok()?;
            walk.hide(commit(rev)?.id()).ok()?;
            walk.map(|id| repository.find_commit(id.ok()?).ok())
                .collect()
        };
        for merge in since().into_iter().flatten() {
            if let [first, others @ ..] = &merge.parent_ids().collect::<Vec<_>>()[..] {
                others
                    .iter()
                    .for_each(|other| add(None, [*first, *other], Some(merge.id())));
            }
        }
        sides
    }

    /// The tree with this id, if any commit ever held it.
    pub fn find_tree(&self, id: TreeId) -> Result<Option<Tree>> {
        let found = self.repository.find_tree(to_oid(id)).is_ok();
        found
            .then(|| Reader::new(&self.repository)?.tree(to_oid(id)))
            .transpose()
    }
}

/// One of two commits that were brought together, and where its own changes start.
pub struct Side {
    pub ancestor: String,
    pub commit: String,
    /// The result, once it is committed.
    pub merge: Option<String>,
}

/// A folder of a checkout, without the commits that were made there.
pub struct Upstream {
    repository: Repository,
    tree: Tree,
}

impl Upstream {
    /// Goes by the last commit that the checkout shares with its remote branches. `None` if there
    /// is none, or it lacks the folder, or the repository cannot be read.
    pub fn of(folder: &Path) -> Option<Self> {
        let Enclosing { repository, prefix } = Enclosing::find(folder).ok()??;
        let id = |reference: git2::Reference<'_>| reference.peel_to_commit().map(|it| it.id()).ok();
        let head = id(repository.head().ok()?)?;
        let remotes = repository.references_glob("refs/remotes/*").ok()?;
        let tips = remotes.filter_map(|reference| id(reference.ok()?));
        let tips: Vec<_> = std::iter::once(head).chain(tips).collect();
        // A shallow clone of a tag has no remote branch.
        let shared =
            (repository.merge_base_many(&tips).ok()).or(repository.is_shallow().then_some(head))?;
        let top = repository.find_commit(shared).ok()?.tree_id();
        let mut tree = Reader::new(&repository).ok()?.tree(top).ok()?;
        if !prefix.is_empty() {
            tree = tree.folder(&prefix)?.clone();
        }
        Some(Self { repository, tree })
    }

    /// Its file at `path`, or that it has none. That says nothing of a `former` file which git
    /// never had, and then the answer is `None`.
    pub fn file(&self, path: &[u8], former: Option<FileId>) -> Option<Option<File>> {
        let file = self.tree.get(path).cloned();
        let is_known = |id: FileId| self.repository.find_blob(to_oid(id.blob)).is_ok();
        (file.is_some() || former.is_none_or(is_known)).then_some(file)
    }
}

/// The tags on the commit that is checked out around `folder`; none if no repository holds it.
pub fn tags_at_head(folder: &Path) -> Result<Vec<String>> {
    let Some(Enclosing { repository, .. }) = Enclosing::holding(folder)? else {
        return Ok(Vec::new());
    };
    let commit = |name: &str| {
        repository
            .revparse_single(name)
            .and_then(|object| object.peel_to_commit())
            .map(|commit| commit.id())
            .ok()
    };
    let (head, names) = (commit("HEAD"), repository.tag_names(None)?);
    let names = names
        .iter_bytes()
        .map(|name| name.to_str_lossy().into_owned());
    Ok(names
        .filter(|name| head.is_some() && commit(&format!("refs/tags/{name}")) == head)
        .collect())
}

/// Knows which files of a folder git tracks or would add.
pub struct Tracked {
    repository: Mutex<Repository>,
    prefix: BString,
    /// The tracked files and the folders above them, as paths in the work tree.
    indexed: FxHashSet<BString>,
}

impl Tracked {
    /// Goes by the repository that [holds](Enclosing::holding) `folder`, or else by the `.gitignore`
    /// files from `root` down.
    pub fn of(context: &Context, root: &Path, folder: &Path) -> Result<Self> {
        if let Some(Enclosing { repository, prefix }) = Enclosing::holding(folder)? {
            let mut indexed = FxHashSet::default();
            for entry in repository
                .index()?
                .iter()
                .filter(|entry| entry.path.starts_with(&prefix))
            {
                indexed.extend(path::parents(&entry.path).map(Into::into));
                indexed.insert(entry.path.into());
            }
            return Ok(Self {
                repository: Mutex::new(repository),
                prefix,
                indexed,
            });
        }
        let (root, folder) = (fs_err::canonicalize(root)?, fs_err::canonicalize(folder)?);
        match folder.strip_prefix(&root) {
            Ok(prefix) => Self::standalone(context, &root, prefix),
            Err(_) => Self::standalone(context, &folder, Path::new("")),
        }
    }

    /// Goes by the `.gitignore` files from `top` down, for the folder `prefix` under it.
    pub fn standalone(context: &Context, top: &Path, prefix: &Path) -> Result<Self> {
        let empty = context.cache.folder("git")?.join("empty");
        let _guard = Guard::acquire(&empty.with_extension("lock"), &*context.progress)?;
        let mut repository = open_or_create_bare(&empty)?;
        repository.set_workdir(top, false)?;
        let prefix = prefix.as_os_str().as_encoded_bytes().into();
        Ok(Self {
            repository: Mutex::new(repository),
            prefix,
            indexed: FxHashSet::default(),
        })
    }

    pub fn takes(&self, path: &[u8], is_folder: bool) -> Result<bool> {
        let mut path = path::join(&self.prefix, path);
        if self.indexed.contains(&path) {
            return Ok(true);
        }
        path.extend(is_folder.then_some(b'/'));
        let repository = self
            .repository
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        Ok(!repository.is_path_ignored(path.to_path_lossy())?)
    }
}
