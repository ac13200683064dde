//! Speed over prompt length, as SVG: a panel for each series, and a line for each side.

use super::report::speed;
use super::{Comparison, Report, Verdict};
use crate::markup::xml;

const WIDTH: f64 = 760.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 20.0;
const PLOT_HEIGHT: f64 = 200.0;
const PANEL_HEIGHT: f64 = PLOT_HEIGHT + 100.0;
const LINE_HEIGHT: f64 = 16.0;
/// How many letters fit on a line.
const LINE_LETTERS: usize = 100;
/// For A and B; told apart with any kind of colour blindness.
const COLOURS: [&str; 2] = ["#0072b2", "#d55e00"];
const INK: &str = "#222";

pub fn svg(report: &Report) -> String {
    let mut series: Vec<Vec<&Comparison>> = Vec::new();
    for test in &report.tests {
        match series
            .iter_mut()
            .find(|tests| tests[0].test.series == test.test.series)
        {
            Some(tests) => tests.push(test),
            None => series.push(vec![test]),
        }
    }
    let (mut shapes, mut top) = (Vec::new(), 0.0);
    for mut tests in series {
        tests.sort_by_key(|test| test.test.prompt_length);
        shapes.extend(Panel::new(&tests, top).draw(report.unit));
        top += PANEL_HEIGHT;
    }
    for (index, note) in report.notes().iter().enumerate() {
        for line in note.chars().collect::<Vec<_>>().chunks(LINE_LETTERS) {
            top += LINE_HEIGHT;
            shapes.push(text(
                20.0,
                top,
                "start",
                COLOURS.get(index).unwrap_or(&INK),
                &String::from_iter(line),
            ));
        }
    }
    let height = top + LINE_HEIGHT;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"sans-serif\" font-size=\"12\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n</svg>\n",
        shapes.join("\n")
    )
}

fn text(x: f64, y: f64, anchor: &str, colour: &str, words: &str) -> String {
    format!(
        "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\" fill=\"{colour}\">{}</text>",
        xml(words)
    )
}

struct Panel<'a> {
    tests: &'a [&'a Comparison],
    /// The y of speed 0.
    floor: f64,
    /// The speed between grid lines, and their number.
    step: f64,
    steps: u32,
}

impl<'a> Panel<'a> {
    fn new(tests: &'a [&'a Comparison], top: f64) -> Self {
        let highest = tests
            .iter()
            .map(|test| test.a.max(test.b))
            .fold(0.0, f64::max);
        let power = 10_f64.powf(highest.log10().floor());
        let step = [0.2, 0.5, 1.0]
            .map(|factor| factor * power)
            .into_iter()
            .find(|step| highest / step <= 5.0)
            .unwrap_or(2.0 * power);
        Self {
            tests,
            floor: top + 40.0 + PLOT_HEIGHT,
            step,
            steps: (highest / step).ceil() as u32,
        }
    }

    /// Lengths are evenly spaced, as they usually double.
    fn x(&self, index: usize) -> f64 {
        LEFT + (RIGHT - LEFT) * (index as f64 + 0.5) / self.tests.len() as f64
    }

    fn y(&self, speed: f64) -> f64 {
        self.floor - PLOT_HEIGHT * speed / (self.step * f64::from(self.steps))
    }

    fn draw(&self, unit: &str) -> Vec<String> {
        let title = format!("{}: {unit} by prompt length", self.tests[0].test.series);
        let mut shapes = vec![text(
            LEFT,
            self.floor - PLOT_HEIGHT - LINE_HEIGHT,
            "start",
            INK,
            &title,
        )];
        for value in (0..=self.steps).map(|count| self.step * f64::from(count)) {
            let y = self.y(value);
            shapes.push(format!(
                "<path d=\"M{LEFT} {y:.1}H{RIGHT}\" stroke=\"#ddd\"/>"
            ));
            shapes.push(text(LEFT - 8.0, y + 4.0, "end", INK, &speed(value)));
        }
        for (index, test) in self.tests.iter().enumerate() {
            let change = if test.verdict == Verdict::NoDifference {
                "no difference".into()
            } else {
                test.change()
            };
            shapes.push(text(
                self.x(index),
                self.floor + LINE_HEIGHT,
                "middle",
                INK,
                &test.test.prompt_length.to_string(),
            ));
            shapes.push(text(
                self.x(index),
                self.floor + 2.0 * LINE_HEIGHT,
                "middle",
                COLOURS[1],
                &change,
            ));
        }
        for (side, colour) in COLOURS.into_iter().enumerate() {
            let points = || {
                self.tests
                    .iter()
                    .enumerate()
                    .map(|(index, test)| (self.x(index), self.y([test.a, test.b][side])))
            };
            let line: Vec<String> = points().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
            shapes.push(format!(
                "<polyline points=\"{}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>",
                line.join(" ")
            ));
            shapes.extend(points().map(|(x, y)| {
                format!(
                    "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{}\" fill=\"{colour}\"/>",
                    5 - 2 * side
                )
            }));
        }
        shapes
    }
}
