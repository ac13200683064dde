//! Commands about switches, and about what upstream changed.

mod ab;
mod bisect;
mod explain;
mod impact;
mod matrix;

use std::path::{Path, PathBuf};

use clap::Subcommand;
use lfpatch::set::Set;
use lfpatch::trial::{Subject, Target};
use lfpatch::{Error, Result, files};

use super::{App, SelectionArgs};

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List the functions, types and options that a new base adds, removes or changes
    Impact(impact::Args),
    /// Show each switch's value in this environment, and why
    Explain(explain::Args),
    /// List the switch settings worth testing, or run the gates over them
    Matrix(matrix::Args),
    /// Compare the speed of two switch settings or two builds
    Ab(ab::Args),
    /// Find the switches, or else the first patch, that make a command fail
    Bisect(bisect::Args),
}

impl Command {
    pub fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Impact(args) => args.run(app),
            Self::Explain(args) => args.run(app),
            Self::Matrix(args) => args.run(app),
            Self::Ab(args) => args.run(app),
            Self::Bisect(args) => args.run(app),
        }
    }
}

#[derive(Debug, clap::Args)]
struct SubjectArgs {
    /// A recipe's name
    #[arg(short, long)]
    target: Option<String>,
    /// Take this to be a GPU's architecture, in place of the target's; repeat it for each GPU
    #[arg(long, value_name = "ARCH", value_delimiter = ',')]
    gpu: Vec<String>,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl SubjectArgs {
    fn subject<'a>(&self, set: &'a Set) -> Result<Subject<'a>> {
        self.subject_on(set, Target::find(set, self.target.as_deref())?)
    }

    fn subject_on<'a>(&self, set: &'a Set, mut target: Target) -> Result<Subject<'a>> {
        if !self.gpu.is_empty() {
            target.gpus.clone_from(&self.gpu);
        }
        Subject::new(set, target, self.selection.request())
    }
}

#[derive(Debug, clap::Args)]
struct BinaryArgs {
    /// Use this binary, and build nothing for it
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The same, for the build to compare with
    #[arg(long, value_name = "FILE")]
    base_binary: Option<PathBuf>,
}

/// Another form of a report, and where it was asked for: a file, or `-` for stdout.
type Form<'a> = (Option<&'a Path>, &'a dyn Fn() -> String);

/// Refuses what [`deliver`] could not do, before the work starts.
fn check_places(app: &App, places: &[Option<&Path>]) -> Result<()> {
    let on_stdout = places
        .iter()
        .flatten()
        .filter(|path| is_stdout(path))
        .count()
        + usize::from(app.json);
    if on_stdout > 1 {
        Err(
            Error::invalid("only one form of the report can go to stdout")
                .hint("name a file for the others"),
        )
    } else {
        Ok(())
    }
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Reports `value`, as `table` unless another form takes stdout, and writes the forms that go to files.
fn deliver(
    app: &App,
    value: &impl serde::Serialize,
    table: &dyn Fn() -> String,
    forms: &[Form],
) -> Result<()> {
    let shown = forms.iter().find(|(place, _)| place.is_some_and(is_stdout));
    app.report(value, shown.map_or(table, |(_, text)| *text))?;
    for (place, text) in forms {
        if let Some(path) = place.filter(|path| !is_stdout(path)) {
            files::write_if_changed(&files::real(&std::path::absolute(path)?), text())?;
        }
    }
    Ok(())
}
