//! `lfpatch impact`.

use std::path::PathBuf;

use lfpatch::Result;
use lfpatch::impact::{Change, Impact, Verb};
use lfpatch::markup::{code, escape, markdown_table};

use super::{check_places, deliver};
use crate::cli::{App, count, table};

/// The table cuts longer declarations short; JSON has them whole.
const DETAIL_LETTERS: usize = 160;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The new base: a folder, an archive, URL#REV, or a revision of a git base
    #[arg(long, value_name = "B")]
    onto: String,
    /// The files to report on, riskiest first [default: the manifest's `watch`, or else all source files]
    #[arg(long, value_name = "GLOB")]
    watch: Vec<String>,
    /// The release whose base is the old one [default: the last]
    #[arg(long, value_name = "R")]
    release: Option<String>,
    /// Only what our patches and sources use
    #[arg(long)]
    used: bool,
    /// Write Markdown to FILE, or with no FILE in place of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    markdown: Option<PathBuf>,
}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        check_places(app, &[self.markdown.as_deref()])?;
        let set = app.set()?;
        let release = set.manifest.release(self.release.as_deref())?;
        let onto = release.base.moved_to(&self.onto, &set.root, false)?;
        let watch = if self.watch.is_empty() {
            &set.manifest.watch
        } else {
            &self.watch
        };
        let mut impact = Impact::of(&set, release, &onto, watch)?;
        let totals = totals(&impact);
        impact
            .changes
            .retain(|change| !self.used || !change.used_by.is_empty());
        deliver(
            app,
            &impact,
            &|| text(&impact, &totals),
            &[(self.markdown.as_deref(), &|| markdown(&impact, &totals))],
        )?;
        for glob in &impact.unmatched {
            app.warn(format!("`{glob}` matches no file of either base"));
        }
        Ok(())
    }
}

fn by_file(impact: &Impact) -> impl Iterator<Item = &[Change]> {
    impact.changes.chunk_by(|a, b| a.file == b.file)
}

fn detail(change: &Change) -> String {
    let detail = change.detail().replace(char::is_control, " ");
    if detail.chars().count() > DETAIL_LETTERS {
        format!("{detail:.DETAIL_LETTERS$}…")
    } else {
        detail
    }
}

fn totals(impact: &Impact) -> String {
    if impact.changes.is_empty() {
        return "no declaration changed".into();
    }
    let [removed, changed, added] = [Verb::Removed, Verb::Changed, Verb::Added].map(|verb| {
        impact
            .changes
            .iter()
            .filter(|change| change.change == verb)
            .count()
    });
    let used = impact
        .changes
        .iter()
        .filter(|change| !change.used_by.is_empty())
        .count();
    format!(
        "{removed} removed, {changed} changed and {added} added in {}; we use {used} of them",
        count(by_file(impact).count(), "file")
    )
}

fn text(impact: &Impact, totals: &str) -> String {
    let row = |change: &Change| {
        let (mark, users) = if change.used_by.is_empty() {
            (" ", String::new())
        } else {
            ("!", format!("  (used by {})", change.used_by.join(", ")))
        };
        [
            format!("{mark} {}", change.change.label()),
            change.kind.label().into(),
            change.symbol.clone(),
            detail(change) + &users,
        ]
    };
    let files = by_file(impact)
        .map(|changes| format!("{}\n{}\n", changes[0].file, table(changes.iter().map(row))));
    let notes = impact
        .notes
        .iter()
        .map(|note| format!("{}: {}\n", note.file, note.note));
    files.chain(notes).chain([totals.into()]).collect()
}

fn markdown(impact: &Impact, totals: &str) -> String {
    let row = |change: &Change| {
        let detail = if change.moved.is_some() || (change.old.is_empty() && change.new.is_empty()) {
            escape(&detail(change))
        } else {
            code(&detail(change))
        };
        [
            change.change.label().into(),
            change.kind.label().into(),
            code(&change.symbol),
            escape(&change.used_by.join(", ")),
            detail,
        ]
    };
    let heading = ["change", "kind", "symbol", "used by", "detail"];
    let files = by_file(impact).map(|changes| {
        format!(
            "### {}\n\n{}\n",
            code(&changes[0].file),
            markdown_table(&heading, changes.iter().map(row))
        )
    });
    let notes = impact
        .notes
        .iter()
        .map(|note| format!("- {}: {}\n", code(&note.file), note.note));
    [format!("## Upstream changes\n\n{totals}\n\n")]
        .into_iter()
        .chain(files)
        .chain(notes)
        .collect()
}
