//! `lfpatch docs`.

use clap::Args;
use lfpatch::{Error, Result, docs};
use serde_json::json;

use super::App;

#[derive(Debug, Args)]
#[group(multiple = false)]
pub struct DocsArgs {
    /// Write nothing, and fail if a generated file is out of date
    #[arg(long)]
    check: bool,
    /// Print a draft changelog entry between two git revisions, or from one to now
    #[arg(long, value_name = "OLD[..NEW]")]
    changelog: Option<String>,
    /// Print the manifest's JSON schema
    #[arg(long)]
    schema: bool,
}

pub fn run(app: &App, args: &DocsArgs) -> Result<()> {
    if args.schema {
        let schema = docs::schema();
        return app.report(&schema, || format!("{schema:#}"));
    }
    let set = app.set()?;
    if let Some(range) = &args.changelog {
        let entry = docs::changelog(&set, range)?;
        return app.report(&json!({ "changelog": entry }), || entry.clone());
    }
    let stale = docs::update(&set, !args.check)?;
    let failed = args.check && !stale.is_empty();
    app.report(
        &json!({ if args.check { "stale" } else { "written" }: stale }),
        || match stale[..] {
            [] => "the generated files are up to date".into(),
            _ if failed => String::new(),
            _ => format!("wrote {}", stale.join(", ")),
        },
    )?;
    if failed {
        return Err(
            Error::failed(format!("out of date: {}", stale.join(", "))).hint("run `lfpatch docs`")
        );
    }
    Ok(())
}
