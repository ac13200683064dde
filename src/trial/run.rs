//! One run of a command.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use tempfile::{NamedTempFile, TempPath};
use wait_timeout::ChildExt;

use super::group::Group;
use crate::{Result, ResultExt};

/// How a command ended. Its output is on disk, since it may be large.
pub struct Run {
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
    pub elapsed: Duration,
    pub stdout: TempPath,
    stderr: TempPath,
}

impl Run {
    pub fn of(command: &mut Command, timeout: Option<Duration>) -> Result<Self> {
        let ((out, stdout), (err, stderr)) = (
            NamedTempFile::new()?.into_parts(),
            NamedTempFile::new()?.into_parts(),
        );
        let group = timeout.map(|_| Group::around(command)).transpose()?;
        let start = Instant::now();
        let spawned = command.stdin(Stdio::null()).stdout(out).stderr(err).spawn();
        let mut child =
            spawned.context(|| format!("cannot start {}", command.get_program().display()))?;
        let status = match timeout {
            Some(timeout) => child.wait_timeout(timeout)?,
            None => Some(child.wait()?),
        };
        let elapsed = start.elapsed();
        if let Some(group) = group.filter(|_| status.is_none()) {
            group.kill()?;
            child.kill()?;
            child.wait()?;
        }
        Ok(Self {
            status,
            elapsed,
            stdout,
            stderr,
        })
    }

    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    /// How it ended and its last words, unless it succeeded.
    pub fn failure(&self) -> Result<Option<String>> {
        let ending = match self.status {
            Some(status) if status.success() => return Ok(None),
            Some(status) => status.to_string(),
            None => format!("no result after {} s", self.elapsed.as_secs()),
        };
        let words = last_lines(&self.stderr)?;
        let words = if words.is_empty() {
            last_lines(&self.stdout)?
        } else {
            words
        };
        Ok(Some(if words.is_empty() {
            ending
        } else {
            format!("{ending}: {words}")
        }))
    }
}

fn last_lines(path: &Path) -> Result<String> {
    const BYTES: u64 = 600;
    const LINES: usize = 3;
    let (mut file, mut tail) = (fs_err::File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(BYTES),
    ))?;
    file.take(BYTES).read_to_end(&mut tail)?;
    let text = tail.to_str_lossy();
    let lines: Vec<&str> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    Ok(lines[lines.len().saturating_sub(LINES)..].join(" / "))
}
