//! Everything that talks to libgit2.

mod local;
mod mirror;
mod moving;
mod pack;
mod transport;
mod work_tree;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;
use git2::{ConfigLevel, Odb, Oid, Repository};

use crate::digest::{Digest, ObjectId};
use crate::tree::{Blob, File, Mode, Node, Store, Tree, id_of, path};
use crate::{Error, Result};
pub use local::{Enclosing, Side, Tracked, Upstream, tags_at_head};
pub use mirror::Mirror;
pub use moving::Move;
pub use work_tree::{Author, Commit, WorkTree};

/// Sets libgit2 up so that the user's own git settings have no effect. Call it before any use.
fn init() -> Result<()> {
    static DONE: OnceLock<Result<()>> = OnceLock::new();
    let set_up = || {
        // SAFETY: these change libgit2's globals, so they must not race with other calls into it.
        // Every use in this crate first waits here.
        unsafe {
            for level in [ConfigLevel::System, ConfigLevel::XDG, ConfigLevel::Global] {
                git2::opts::set_search_path(level, "")?;
            }
            // Git distrusts other users' repositories for their hooks, which libgit2 never runs.
            git2::opts::set_verify_owner_validation(false)?;
            // `Blob` checks what it reads, with a faster SHA-1.
            git2::opts::strict_hash_verification(false);
            for scheme in ["http", "https"] {
                git2::transport::register(scheme, transport::connect)?;
            }
        }
        Ok(())
    };
    DONE.get_or_init(set_up).clone()
}

fn to_oid(id: ObjectId) -> Oid {
    Oid::from_bytes(&id.0).expect("20 bytes are a SHA-1 id")
}

fn from_oid(oid: Oid) -> Result<ObjectId> {
    let bytes = oid.as_bytes().try_into();
    bytes.map(Digest).map_err(|_| {
        Error::invalid("this repository names objects by SHA-256, and only SHA-1 is supported")
    })
}

struct Objects(Odb<'static>);

impl Store for Objects {
    fn read(&self, id: ObjectId) -> Result<Vec<u8>> {
        Ok(self.0.read(to_oid(id))?.data().to_vec())
    }
}

/// Reads a repository's trees. Trees that several commits share are read once.
struct Reader<'a> {
    repository: &'a Repository,
    store: Arc<dyn Store>,
    seen: rustc_hash::FxHashMap<Oid, Tree>,
}

impl<'a> Reader<'a> {
    fn new(repository: &'a Repository) -> Result<Self> {
        let objects = Odb::new()?;
        objects.add_disk_alternate(&repository.commondir().join("objects").to_string_lossy())?;
        Ok(Self {
            repository,
            store: Arc::new(Objects(objects)),
            seen: Default::default(),
        })
    }

    fn tree(&mut self, id: Oid) -> Result<Tree> {
        self.folder(id, 0)
    }

    fn folder(&mut self, id: Oid, depth: usize) -> Result<Tree> {
        if let Some(tree) = self.seen.get(&id) {
            return Ok(tree.clone());
        }
        let mut entries = Vec::new();
        for entry in &self.repository.find_tree(id)? {
            let name = entry.name_bytes();
            if name.contains(&b'/') || path::normalize(name)? != name || depth > path::MAX_DEPTH {
                return Err(Error::invalid(format!(
                    "git tree {id} holds `{}`, which cannot be written safely",
                    name.as_bstr()
                )));
            }
            let node = match Mode::from_bits(entry.filemode() as u32) {
                Some(mode) => Node::File(File {
                    mode,
                    blob: Blob::stored(self.store.clone(), from_oid(entry.id())?),
                }),
                None if entry.kind() == Some(git2::ObjectType::Tree) => {
                    Node::Folder(self.folder(entry.id(), depth + 1)?)
                }
                None => Node::Folder(Tree::submodule(from_oid(entry.id())?)),
            };
            entries.push((name.into(), node));
        }
        let tree = Tree::from_entries(entries);
        if tree.entries().windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::invalid(format!("git tree {id} holds a name twice")));
        }
        self.seen.insert(id, tree.clone());
        Ok(tree)
    }
}

/// Merges two changes of one text. The flag says whether it needed no markers. Without
/// `labels` for those, the second change wins each conflict.
pub fn merge_text(
    [ancestor, ours, theirs]: [&[u8]; 3],
    labels: Option<[&str; 2]>,
) -> Result<(Vec<u8>, bool)> {
    init()?;
    let [ancestor, ours, theirs] = [ancestor, ours, theirs].map(|text| {
        let mut input = git2::MergeFileInput::new();
        input.content(text);
        input
    });
    let mut options = git2::MergeFileOptions::new();
    match labels {
        Some([ours, theirs]) => options.our_label(ours)?.their_label(theirs)?,
        None => options.favor(git2::FileFavor::Theirs),
    };
    // The default lines up any equal lines, and so often takes a block for its twin.
    options.patience(true);
    let merged = git2::merge_file(&ancestor, &ours, &theirs, Some(&mut options))?;
    Ok((merged.content().to_vec(), merged.is_automergeable()))
}

/// Whether `file` has all of the change from `old` to `new`, so that a merge would add nothing.
pub fn holds_change([old, new]: [Option<&File>; 2], file: Option<&File>) -> Result<bool> {
    if [id_of(old)?, id_of(file)?].contains(&id_of(new)?) {
        return Ok(true);
    }
    let (Some(old), Some(new), Some(file)) = (old, new, file) else {
        return Ok(false);
    };
    let bytes = file.blob.bytes()?;
    let texts = [&*old.blob.bytes()?, &*bytes, &*new.blob.bytes()?];
    let (merged, is_clean) = merge_text(texts, Some(["", ""]))?;
    Ok(is_clean && merged == *bytes && [old.mode, file.mode].contains(&new.mode))
}

/// Opens the bare repository at `path`, creating it if need be. The caller holds a lock on it.
fn open_or_create_bare(path: &Path) -> Result<Repository> {
    init()?;
    let create = |_| {
        remove_stale_locks(path)?;
        let mut options = git2::RepositoryInitOptions::new();
        Ok(Repository::init_opts(
            path,
            options.bare(true).external_template(false),
        )?)
    };
    Repository::open_bare(path).or_else(create)
}

/// Removes the lock files of a killed run, with which git would refuse all further work.
/// Nothing else may be writing to the repository.
fn remove_stale_locks(git_folder: &Path) -> Result<()> {
    let entries = walkdir::WalkDir::new(git_folder).into_iter();
    for entry in entries
        .filter_entry(|entry| entry.depth() != 1 || entry.file_name() != "objects")
        .flatten()
    {
        if entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "lock")
        {
            fs_err::remove_file(entry.path())?;
        }
    }
    Ok(())
}
