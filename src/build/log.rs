//! Running a build's commands, with their output in a file.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use super::Job;
use crate::progress::{Progress, Task, Unit};
use crate::{Error, Result, ResultExt};

/// How much of a failed command's output its error shows.
const SHOWN_LINES: usize = 40;

/// What stands before each command, and so at the start of a log.
const PROMPT: &str = "$ ";

/// Whether `path` is a log of ours, and not some other build's file of the same name.
pub(super) fn is_ours(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: fs_err::File| file.take(PROMPT.len() as u64).read_to_end(&mut start);
    path.is_file()
        && fs_err::File::open(path).and_then(read).is_ok()
        && (start.is_empty() || start == PROMPT.as_bytes())
}

pub(super) struct Log<'a> {
    file: fs_err::File,
    progress: &'a dyn Progress,
    task: Box<dyn Task>,
    verbose: bool,
}

impl<'a> Log<'a> {
    pub fn create(job: &Job<'a>) -> Result<Self> {
        let (progress, target) = (&*job.builder.set.context.progress, &job.recipe.target);
        fs_err::create_dir_all(&job.folder)?;
        let file = fs_err::File::create(job.log_path())?;
        progress.note(&format!(
            "building {target}; the log is {}",
            file.path().display()
        ));
        Ok(Self {
            file,
            progress,
            task: progress.start(target, Unit::Items, None),
            verbose: job.builder.verbose,
        })
    }

    /// Runs `command`, and returns all that it printed.
    pub fn capture(&mut self, command: Command) -> Result<String> {
        let mut shown = String::new();
        self.run(command, |line, _| {
            shown.extend([line, "\n"]);
            true
        })?;
        Ok(shown)
    }

    /// Runs `command`. `watch` sees each line of its output, and says whether to log it.
    pub fn run(
        &mut self,
        mut command: Command,
        mut watch: impl FnMut(&str, &dyn Task) -> bool,
    ) -> Result<()> {
        let program = command.get_program().display().to_string();
        let words: Vec<_> = std::iter::once(command.get_program())
            .chain(command.get_args())
            .collect();
        self.write(&format!("{PROMPT}{}", quoted(&words)))?;
        let (reader, writer) = std::io::pipe()?;
        let mut child = command
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()
            .map_err(|error| {
                Error::from(error)
                    .context(format!("cannot start {program}"))
                    .hint("add it to the recipe's toolchain, or install it")
            })?;
        // The command holds our copies of the pipe's writing end, and the output ends only when they close.
        drop(command);
        let mut last = VecDeque::new();
        let logged = BufReader::new(reader).split(b'\n').try_for_each(|line| {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            if watch(&line, &*self.task) {
                self.write(&line)?;
                last.drain(..last.len().saturating_sub(SHOWN_LINES - 1));
                last.push_back(line);
            }
            Ok(())
        });
        let status = child
            .wait()
            .context(|| format!("cannot wait for {program}"))?;
        if logged.is_err() || status.success() {
            return logged;
        }
        Err(Error::failed(format!("{program} ended with {status}"))
            .with_detail(Vec::from(last).join("\n"))
            .hint(format!("the whole log is {}", self.file.path().display())))
    }

    fn write(&mut self, line: &str) -> Result<()> {
        if self.verbose {
            self.progress.note(line);
        }
        Ok(self.file.write_all(format!("{line}\n").as_bytes())?)
    }
}

/// `words` as a POSIX shell would have to be given them.
pub(super) fn quoted(words: &[impl AsRef<OsStr>]) -> String {
    let words: Vec<_> = words
        .iter()
        .map(|word| word.as_ref().to_string_lossy())
        .collect();
    shlex::Quoter::new()
        .allow_nul(true)
        .join(words.iter().map(AsRef::as_ref))
        .expect("only NUL can fail, and it is allowed")
}
