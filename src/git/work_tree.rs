//! A git work tree whose commits are a set's patches.

use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;
use git2::{Repository, RepositoryInitOptions, RepositoryState, Status, StatusOptions};

use super::pack::Pack;
use super::{Reader, from_oid, init, to_oid};
use crate::digest::ObjectId;
use crate::progress::Progress;
use crate::tree::Tree;
use crate::{Error, Result, ResultExt, disk, files};

const BRANCH: &str = "refs/heads/patches";
/// Names the commit under the patches, for `git rebase -i base`.
pub(super) const BASE_TAG: &str = "refs/tags/base";
pub(super) const REFLOG: &str = "lfpatch edit";
/// Overrides the tree's own attributes and the user's settings: patches are about exact bytes.
const ATTRIBUTES: &str = "* -text -eol -ident -filter -working-tree-encoding\n";

#[derive(Clone, Debug)]
pub struct Author {
    pub name: String,
    pub email: String,
    /// Since 1970.
    pub seconds: i64,
    pub offset_minutes: i32,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub author: Author,
    pub message: String,
    pub tree: Tree,
}

impl Commit {
    /// The committer is fixed, so that the same set always gives the same commits.
    fn text(&self, parent: Option<ObjectId>, number: usize) -> Result<Vec<u8>> {
        const YEAR_2000: usize = 946_684_800;
        let Author {
            name,
            email,
            seconds,
            offset_minutes,
        } = &self.author;
        let [name, email] = [name, email].map(|text| text.replace(['<', '>', '\n', '\0'], ""));
        let zone = offset_minutes / 60 * 100 + offset_minutes % 60;
        let parent = parent
            .map(|parent| format!("parent {parent}\n"))
            .unwrap_or_default();
        let people = format!(
            "author {name} <{email}> {seconds} {zone:+05}\ncommitter lfpatch <lfpatch@localhost> {} +0000",
            YEAR_2000 + number
        );
        Ok(format!(
            "tree {}\n{parent}{people}\n\n{}",
            self.tree.id()?,
            self.message.replace('\0', "")
        )
        .into())
    }
}

pub struct WorkTree {
    pub folder: PathBuf,
    pub(super) repository: Repository,
}

impl WorkTree {
    pub fn open(folder: &Path) -> Result<Self> {
        init()?;
        let repository =
            Repository::open(folder).context(|| format!("cannot open {}", folder.display()))?;
        Ok(Self {
            folder: folder.into(),
            repository,
        })
    }

    /// Makes `folder` a repository with these commits, of which the first is the base.
    pub fn create(folder: &Path, commits: &[Commit], progress: &dyn Progress) -> Result<Self> {
        init()?;
        let top = &commits[commits.len() - 1].tree;
        disk::write(top, folder, true, progress)?;
        fs_err::remove_dir_all(disk::state_folder(folder))?;
        let repository = Repository::init_opts(
            folder,
            RepositoryInitOptions::new()
                .external_template(false)
                .initial_head(BRANCH)?,
        )?;
        files::replace(
            &repository.path().join("info/attributes"),
            ATTRIBUTES.as_bytes(),
        )?;
        let this = Self {
            folder: folder.into(),
            repository,
        };
        let [base, head] = this.store(commits, progress)?;
        this.point(base, head)?;
        this.index_checkout(head)?;
        Ok(this)
    }

    /// Checks out other commits, which are stored. Files that git does not track are never overwritten.
    pub fn replace(&self, [base, head]: [ObjectId; 2]) -> Result<()> {
        let mut options = git2::build::CheckoutBuilder::new();
        options
            .safe()
            .overwrite_ignored(false)
            .disable_filters(true);
        let checkout = self.repository.checkout_tree(
            &self.repository.find_object(to_oid(head), None)?,
            Some(&mut options),
        );
        checkout.context(|| {
            format!(
                "cannot update {}; an untracked file may be in the way",
                self.folder.display()
            )
        })?;
        self.point(base, head)
    }

    /// Returns the first commit and the last.
    pub fn store(&self, commits: &[Commit], progress: &dyn Progress) -> Result<[ObjectId; 2]> {
        let (mut pack, mut ids) = (Pack::default(), Vec::new());
        for (number, commit) in commits.iter().enumerate() {
            pack.add_tree(&commit.tree)?;
            ids.push(pack.add_commit(commit.text(ids.last().copied(), number)?));
        }
        pack.write(&self.repository.path().join("objects/pack"), progress)?;
        Ok([ids[0], ids[ids.len() - 1]])
    }

    fn point(&self, base: ObjectId, head: ObjectId) -> Result<()> {
        self.repository
            .reference(BASE_TAG, to_oid(base), true, REFLOG)?;
        self.repository
            .reference(BRANCH, to_oid(head), true, REFLOG)?;
        Ok(self.repository.set_head(BRANCH)?)
    }

    /// Writes git's index with the files' looks, so that `git status` need not read them.
    fn index_checkout(&self, head: ObjectId) -> Result<()> {
        let mut index = git2::Index::open(&self.repository.path().join("index"))?;
        index.read_tree(&self.repository.find_commit(to_oid(head))?.tree()?)?;
        #[cfg(unix)]
        for entry in index.iter().collect::<Vec<_>>() {
            use std::os::unix::fs::MetadataExt;

            use crate::tree::path;
            let file = fs_err::symlink_metadata(path::on_disk(&self.folder, &entry.path))?;
            index.add(&git2::IndexEntry {
                ctime: git2::IndexTime::new(file.ctime() as i32, file.ctime_nsec() as u32),
                mtime: git2::IndexTime::new(file.mtime() as i32, file.mtime_nsec() as u32),
                dev: file.dev() as u32,
                ino: file.ino() as u32,
                uid: file.uid(),
                gid: file.gid(),
                file_size: file.size() as u32,
                ..entry
            })?;
        }
        Ok(index.write()?)
    }

    pub fn head(&self) -> Result<ObjectId> {
        from_oid(self.repository.head()?.peel_to_commit()?.id())
    }

    pub fn base(&self) -> Result<ObjectId> {
        from_oid(self.repository.refname_to_id(BASE_TAG)?)
    }

    /// The last commit of the branch that holds the patches, unless that was deleted.
    pub fn branch_tip(&self) -> Result<Option<ObjectId>> {
        let tip = self.repository.refname_to_id(BRANCH).ok();
        tip.map(from_oid).transpose()
    }

    /// Whether the branch that holds the patches is checked out.
    pub fn is_on_branch(&self) -> Result<bool> {
        Ok(self.repository.head()?.name_bytes() == BRANCH.as_bytes())
    }

    /// Whether a rebase, merge or the like is half done.
    pub fn is_busy(&self) -> bool {
        self.repository.state() != RepositoryState::Clean
    }

    /// The tracked files that have uncommitted changes, and the untracked files.
    pub fn uncommitted(&self) -> Result<(Vec<String>, Vec<String>)> {
        let (mut changed, mut untracked) = (Vec::new(), Vec::new());
        for entry in &self.repository.statuses(Some(
            // By default libgit2 refreshes the index, and a kill then leaves it locked.
            StatusOptions::new()
                .update_index(false)
                .include_untracked(true)
                .exclude_submodules(true),
        ))? {
            let list = if entry.status() == Status::WT_NEW {
                &mut untracked
            } else {
                &mut changed
            };
            list.push(entry.path_bytes().to_str_lossy().into_owned());
        }
        Ok((changed, untracked))
    }

    /// The base and every commit after it, oldest first.
    pub fn commits(&self, base: ObjectId) -> Result<Vec<(ObjectId, Commit)>> {
        self.commits_to(base, self.head()?)
    }

    /// The checked-out commit and, during a rebase, the one that it began from.
    pub fn tips(&self) -> Result<Vec<ObjectId>> {
        let origin = self.repository.path().join("rebase-merge/orig-head");
        let origin = files::optional(fs_err::read_to_string(origin))?;
        let origin = origin.map(|id| from_oid(id.trim().parse()?));
        [Ok(self.head()?)].into_iter().chain(origin).collect()
    }

    /// The same as [`Self::commits`], up to `tip`.
    pub fn commits_to(&self, base: ObjectId, tip: ObjectId) -> Result<Vec<(ObjectId, Commit)>> {
        let (mut reader, mut commits) = (Reader::new(&self.repository)?, Vec::new());
        let mut commit = self.repository.find_commit(to_oid(tip))?;
        loop {
            let (id, signature) = (from_oid(commit.id())?, commit.author().to_owned());
            let author = Author {
                name: signature.name_bytes().to_str_lossy().into(),
                email: signature.email_bytes().to_str_lossy().into(),
                seconds: signature.when().seconds(),
                offset_minutes: signature.when().offset_minutes(),
            };
            commits.push((
                id,
                Commit {
                    author,
                    message: commit.message_bytes().to_str_lossy().into(),
                    tree: reader.tree(commit.tree_id())?,
                },
            ));
            commit = match commit.parent_count() {
                _ if id == base => break,
                1 => commit.parent(0)?,
                0 => {
                    return Err(Error::invalid(
                        "the base commit was changed, and it is not a patch",
                    )
                    .hint(format!(
                        "put the patches back on it with `git rebase --onto {} {}`",
                        base.short(),
                        id.short()
                    )));
                }
                _ => {
                    return Err(Error::invalid(format!("commit {} is a merge", id.short()))
                        .hint("make the history a line with `git rebase base`"));
                }
            };
        }
        commits.reverse();
        Ok(commits)
    }

    /// Adds a commit that changes nothing, in the user's name.
    pub fn commit_empty(&self, message: &str, author_seconds: i64) -> Result<()> {
        let date = format!("--date=@{author_seconds} +0000");
        let commit = [
            "commit",
            "--quiet",
            "--allow-empty",
            "--only",
            "--no-verify",
            &date,
            "--message",
            message,
        ];
        self.git_as_someone(&commit)
    }

    /// Copies `commits` onto the checked-out one.
    pub fn cherry_pick(&self, commits: &[ObjectId]) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = commits.iter().map(ObjectId::to_string).collect();
        let arguments = std::iter::once("cherry-pick").chain(ids.iter().map(String::as_str));
        self.git_as_someone(&arguments.collect::<Vec<_>>())
    }

    /// Git commits only in somebody's name.
    fn git_as_someone(&self, arguments: &[&str]) -> Result<()> {
        let anonymous = [
            "-c",
            "user.name=lfpatch",
            "-c",
            "user.email=lfpatch@localhost",
        ];
        let known = self.git(&["var", "GIT_AUTHOR_IDENT"], None).is_ok();
        self.git(
            &[if known { &[][..] } else { &anonymous }, arguments].concat(),
            None,
        )
    }

    /// Starts a `git rebase -i` that stops to edit the first of `commits`.
    pub fn stop_at(&self, commits: &[ObjectId]) -> Result<()> {
        let steps = commits
            .iter()
            .enumerate()
            .map(|(index, id)| format!("{} {id}\n", if index == 0 { "edit" } else { "pick" }));
        let todo = self.repository.path().join("lfpatch-todo");
        files::replace(&todo, steps.collect::<String>().as_bytes())?;
        self.git(
            &[
                "rebase",
                "--quiet",
                "--interactive",
                "--no-autosquash",
                &format!("{}^", commits[0]),
            ],
            Some(&todo),
        )
    }

    pub fn continue_rebase(&self) -> Result<()> {
        self.git(&["rebase", "--continue"], None)
    }

    /// Folds `fixup!` and `squash!` commits into the commits that they name.
    pub fn autosquash(&self, base: ObjectId) -> Result<()> {
        self.git(
            &[
                "rebase",
                "--quiet",
                "--interactive",
                "--autosquash",
                &base.to_string(),
            ],
            None,
        )
    }

    /// Runs the user's git, for what they must be able to take over when it stops half way.
    fn git(&self, arguments: &[&str], todo: Option<&Path>) -> Result<()> {
        let mut git = Command::new("git");
        git.current_dir(&self.folder)
            .args(arguments)
            .env("GIT_EDITOR", "true")
            .env("GIT_SEQUENCE_EDITOR", "true");
        for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            git.env_remove(inherited);
        }
        if let Some(todo) = todo {
            git.env("GIT_SEQUENCE_EDITOR", r#"cp "$LFPATCH_TODO""#)
                .env("LFPATCH_TODO", todo);
        }
        let output = git.output().context(|| "cannot run git")?;
        if output.status.success() {
            return Ok(());
        }
        let said = [output.stdout, output.stderr].concat().replace("\r", "\n");
        Err(Error::invalid(format!(
            "`git {}` stopped in {}",
            arguments[0],
            self.folder.display()
        ))
        .with_detail(said.to_str_lossy()))
    }
}
