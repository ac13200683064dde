//! The cache's copy of someone else's repository.

use std::path::Path;
use std::process::{Command, Stdio};

use git2::{
    AutotagOption, ErrorClass, ErrorCode, FetchOptions, FetchPrune, RemoteCallbacks, Repository,
};

use super::{Reader, from_oid, open_or_create_bare, to_oid};
use crate::digest::{ObjectId, Sha256};
use crate::files::Guard;
use crate::progress::Unit;
use crate::tree::Tree;
use crate::{Context, Error, Result, ResultExt, http};

pub struct Mirror<'a> {
    context: &'a Context,
    url: String,
    repository: Repository,
    _guard: Guard,
}

impl<'a> Mirror<'a> {
    /// A `url` that is a relative path starts at `root`. Nothing is fetched yet.
    pub fn open(context: &'a Context, root: &Path, url: &str) -> Result<Self> {
        let url = if url.contains("://") || needs_git(url) {
            url.to_owned()
        } else {
            root.join(url).to_string_lossy().into_owned()
        };
        let path = context
            .cache
            .folder("git")?
            .join(Sha256::of(&url).to_string());
        let guard = Guard::acquire(&path.with_extension("lock"), &*context.progress)?;
        Ok(Self {
            context,
            url,
            repository: open_or_create_bare(&path)?,
            _guard: guard,
        })
    }

    /// The commit that `rev` names now. A commit id that is here already needs no network.
    pub fn resolve(&self, rev: &str) -> Result<ObjectId> {
        let is_id = rev.len() >= 7 && rev.bytes().all(|byte| byte.is_ascii_hexdigit());
        // The mirror's own HEAD is not upstream's. `steps` is what follows, as in `HEAD~2`.
        let (theirs, steps) = rev.split_at(rev.find(['~', '^']).unwrap_or(rev.len()));
        let ours = if theirs == "HEAD" {
            "refs/upstream-head"
        } else {
            theirs
        };
        let find = || {
            from_oid(
                self.repository
                    .revparse_single(&format!("{ours}{steps}"))?
                    .peel_to_commit()?
                    .id(),
            )
        };
        if let Some(commit) = is_id
            .then(find)
            .and_then(Result::ok)
            .filter(|commit| commit.to_string().starts_with(rev))
        {
            return Ok(commit);
        }
        // A local clone has the newest commits under `origin/`.
        let mut refspecs: Vec<_> = ["heads", "tags", "remotes"]
            .map(|kind| format!("+refs/{kind}/*:refs/{kind}/*"))
            .into();
        refspecs.extend(
            ours.starts_with("refs/")
                .then(|| format!("+{theirs}:{ours}")),
        );
        self.fetch(&refspecs)?;
        if is_id && rev.len() == 40 && find().is_err() {
            // No branch leads to it, but many servers hand a commit out by its id.
            let _ = self.fetch(&[format!("+{rev}:refs/pins/{rev}")]);
        }
        find().context(|| format!("{} has no commit `{rev}`", http::redacted(&self.url)))
    }

    /// Makes sure that `commit` is here, trying `rev`, the name it was pinned by, if need be.
    pub fn require(&self, commit: ObjectId, rev: &str) -> Result<()> {
        let fetch = || self.resolve(&commit.to_string()).map(drop);
        fetch().or_else(|error| {
            if rev.starts_with("refs/") {
                self.resolve(rev).and_then(|_| fetch())
            } else {
                Err(error)
            }
        })
    }

    pub fn tree(&self, commit: ObjectId) -> Result<Tree> {
        Reader::new(&self.repository)?.tree(self.repository.find_commit(to_oid(commit))?.tree_id())
    }

    /// Whether `new`, which is here, is `old` or comes after it. `None` if the history has gaps,
    /// as that of a shallow clone does.
    pub fn descends(&self, new: ObjectId, old: ObjectId) -> Result<Option<bool>> {
        let (new, old) = (to_oid(new), to_oid(old));
        let both =
            self.repository.find_commit(old).is_ok() && self.repository.find_commit(new).is_ok();
        if new == old || !both {
            return Ok(Some(new == old));
        }
        match self.repository.graph_descendant_of(new, old) {
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }

    fn fetch(&self, refspecs: &[String]) -> Result<()> {
        super::remove_stale_locks(self.repository.path())?;
        let url = http::redacted(&self.url);
        let fetched = if needs_git(&self.url) {
            self.fetch_with_git(refspecs)
        } else if !self.url.contains("://") && !Path::new(&self.url).exists() {
            Err(Error::invalid("there is no such folder"))
        } else {
            self.fetch_with_libgit2(refspecs, &url)
        };
        fetched.context(|| format!("cannot fetch {url}"))
    }

    fn fetch_with_libgit2(&self, refspecs: &[String], label: &str) -> Result<()> {
        let task = self
            .context
            .progress
            .start(&format!("fetching {label}"), Unit::Items, None);
        let mut callbacks = RemoteCallbacks::new();
        callbacks.transfer_progress(|progress| {
            task.set(
                progress.indexed_objects() as u64,
                progress.total_objects() as u64,
            );
            true
        });
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(callbacks)
            .download_tags(AutotagOption::None)
            .prune(FetchPrune::On)
            .update_fetchhead(false);
        let mut remote = self.repository.remote_anonymous(&self.url)?;
        remote
            .fetch(refspecs, Some(&mut options), None)
            .map_err(|error| match (error.class(), error.code()) {
                (ErrorClass::Odb, ErrorCode::NotFound) => Error::from(error).hint(
                    "a partial clone (--filter) lacks old files: name the URL that it came from, or the folder with no #REV",
                ),
                _ => error.into(),
            })
    }

    fn fetch_with_git(&self, refspecs: &[String]) -> Result<()> {
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(self.repository.path()).args([
            "-c",
            "gc.auto=0",
            "fetch",
            "--quiet",
            "--prune",
            "--",
        ]);
        let output = git
            .arg(&self.url)
            .args(refspecs)
            .stdin(Stdio::inherit())
            .output()
            .context(|| "an SSH URL needs the `git` command")?;
        match output.status.success() {
            true => Ok(()),
            false => Err(Error::invalid(
                String::from_utf8_lossy(&output.stderr).trim(),
            )),
        }
    }
}

/// SSH is left to git, which knows the user's keys and hosts.
fn needs_git(url: &str) -> bool {
    let scp_like = url.split_once(':').is_some_and(|(host, path)| {
        host.len() > 1 && !host.contains('/') && !path.starts_with([':', '/'])
    });
    url.starts_with("ssh://") || scp_like
}
