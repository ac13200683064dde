//! The flags that choose a release and its patches.

use clap::Args;
use lfpatch::manifest::Os;
use lfpatch::selection::Request;

#[derive(Clone, Debug, Default, Args)]
pub struct SelectionArgs {
    /// The release to use [default: the last]
    #[arg(long, value_name = "R")]
    release: Option<String>,
    /// Choose variants for linux, windows or macos [default: this system]
    #[arg(long)]
    os: Option<Os>,
    /// Add an optional patch
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    with: Vec<String>,
    /// Leave a patch out
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    without: Vec<String>,
    /// Leave the set's own patches out
    #[arg(long)]
    unpatched: bool,
    /// Use the files as they are, even if the lock is stale
    #[arg(long)]
    unlocked: bool,
}

impl SelectionArgs {
    pub fn request(&self) -> Request {
        let Self {
            release,
            os,
            with,
            without,
            unpatched,
            unlocked,
        } = self.clone();
        Request {
            release,
            os,
            with,
            without,
            unpatched,
            unlocked,
        }
    }
}
