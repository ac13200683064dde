//! Progress bars on stderr, drawn only on a terminal.

use std::io::{IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use lfpatch::progress::{Progress, Silent, Task, Unit};

#[derive(Default)]
pub struct Terminal {
    bars: LazyLock<MultiProgress>,
}

impl Progress for Terminal {
    fn start(&self, label: &str, unit: Unit, total: Option<u64>) -> Box<dyn Task> {
        if !std::io::stderr().is_terminal() {
            return Box::new(Silent);
        }
        let template = match unit {
            Unit::Bytes => "{msg} {wide_bar} {bytes}/{total_bytes} {elapsed}",
            Unit::Items => "{msg} {wide_bar} {pos}/{len} {elapsed}",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = self
            .bars
            .add(bar)
            .with_style(style)
            .with_message(label.to_owned());
        Box::new(Bar(bar.with_finish(ProgressFinish::AndClear)))
    }

    fn note(&self, message: &str) {
        let _ = self
            .bars
            .suspend(|| writeln!(std::io::stderr(), "{message}"));
    }
}

struct Bar(ProgressBar);

impl Task for Bar {
    fn advance(&self, amount: u64) {
        self.0.inc(amount);
    }

    fn set(&self, done: u64, total: u64) {
        self.0.set_length(total);
        self.0.set_position(done);
    }
}
