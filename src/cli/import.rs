//! `lfpatch init` and `lfpatch import`.

use std::path::Path;

use clap::Args;
use lfpatch::Result;
use lfpatch::disk::excerpt;
use lfpatch::import::{self, Options};
use lfpatch::manifest::Os;
use lfpatch::series::{Series, Shelf};
use lfpatch::source::Source;

use super::{App, count};

#[derive(Debug, Args)]
pub struct InitArgs {
    /// A folder, an archive (file or URL), or a git commit as URL#REV
    #[arg(long, value_name = "B")]
    base: String,
    /// Of a folder, take only what the enclosing repository tracks or would add
    #[arg(long)]
    tracked: bool,
    /// Of a folder, leave out what matches GLOB
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Of an archive or commit, take only this folder
    #[arg(long, value_name = "DIR")]
    subdir: Option<String>,
    /// Someone else's patch set, to go between the base and this one
    #[arg(long, value_name = "B")]
    layer: Vec<String>,
    /// The set's name [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    /// The first release's name
    #[arg(long, value_name = "R", default_value = "r1")]
    release: String,
}

#[derive(Debug, Args)]
pub struct ImportArgs {
    /// A quilt series, a list of names, a mailbox, a release.json, an lfpatch manifest, or a
    /// folder, archive or URL#REV that holds one of these or numbered patches
    series: String,
    #[command(flatten)]
    init: InitArgs,
    /// Accept what quilt would guess, list each guess, and record it in the manifest
    #[arg(long)]
    as_quilt: bool,
    /// From an lfpatch manifest, take this system's patches
    #[arg(long)]
    os: Option<Os>,
}

pub fn init(app: &App, args: InitArgs) -> Result<()> {
    start(app, args, &Series::default(), false)
}

pub fn import(app: &App, args: ImportArgs) -> Result<()> {
    let root = std::env::current_dir()?;
    let source = Source {
        os: args.os,
        ..Source::series_from_argument(&args.series, &root)?
    };
    let series = match &source.path {
        Some(path) => Series::on_disk(Path::new(path), &source)?,
        None => Series::read(
            &Shelf::Tree(source.fetch(&app.context, &root, None)?.tree),
            &source,
        )?,
    };
    start(app, args.init, &series, args.as_quilt)
}

fn start(app: &App, args: InitArgs, series: &Series, as_quilt: bool) -> Result<()> {
    let root = std::env::current_dir()?;
    let InitArgs {
        base,
        tracked,
        exclude,
        subdir,
        layer,
        name,
        release,
    } = args;
    let base = Source {
        tracked,
        exclude,
        subdir,
        ..Source::from_argument(&base, &root)?
    };
    let layers = layer
        .iter()
        .map(|layer| Source::series_from_argument(layer, &root))
        .collect::<Result<_>>()?;
    let imported = import::import(
        &app.context,
        &root,
        series,
        &Options {
            name,
            release,
            base,
            layers,
            as_quilt,
        },
    )?;
    if let Some(path) = &imported.ignored {
        app.warn(format!(
            "the base includes files that git ignores, such as {path}; to leave them out, give it `tracked = true` in the manifest and run `lfpatch lock`"
        ));
    }
    for patch in imported
        .patches
        .iter()
        .filter(|patch| !patch.omissions.is_empty())
    {
        app.warn(format!(
            "patch {} ({}) names changes that it does not hold; if they matter, make it again with `git diff` or `diff -ruN`:\n{}",
            patch.id, patch.file, excerpt(&patch.omissions)
        ));
    }
    app.report(&imported, || {
        let guesses = imported.patches.iter().flat_map(|patch| {
            patch.guesses.iter().map(|guess| {
                format!(
                    "guessed, in {} ({}): {}: {}\n",
                    patch.id, patch.file, guess.key, guess.what
                )
            })
        });
        let patches = count(imported.patches.len(), "patch");
        guesses.collect::<String>()
            + &format!(
                "locked {} with {patches}\ntree {}",
                imported.name, imported.tree
            )
    })
}
