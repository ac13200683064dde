//! `lf-engine test-ops`.

use lf_engine::optest::timing::Plan;
use lf_engine::optest::{Open, Suite, Tier, Tolerance};
use lf_engine::{Error, Result, say};

use super::device::{Choice, DeviceArgs};
use super::{Output, positive};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    /// Only ops whose names contain this text; may be repeated
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// [default: small in the emulator, else full]
    #[arg(long)]
    tier: Option<Tier>,
    /// The error allowed in matmuls of quantized weights, as a share of the row's RMS
    #[arg(long)]
    tolerance: Option<f64>,
    /// Also list the cases that pass
    #[arg(short, long)]
    verbose: bool,
    /// Time the ops, and check nothing
    #[arg(long)]
    time: bool,
    /// The batch sizes to time
    #[arg(long, value_delimiter = ',', default_value = "1,4,8,16,64,512,2048", requires = "time", value_parser = positive())]
    rows: Vec<usize>,
    /// Timed runs of each op, of which the median counts
    #[arg(short, long, default_value = "5", requires = "time", value_parser = positive())]
    repetitions: usize,
    #[arg(short, long, default_value = "md", requires = "time")]
    output: Output,
}

pub fn run(args: &Args) -> Result<()> {
    if args.time { time(args) } else { test(args) }
}

fn test(args: &Args) -> Result<()> {
    let (tier, mut tolerance) = match args.device.choice() {
        Choice::Cpu => (Tier::Full, Tolerance::CPU),
        Choice::Gpu => (Tier::Full, Tolerance::GPU),
        _ => (Tier::Small, Tolerance::GPU),
    };
    tolerance.quantized = args.tolerance.unwrap_or(tolerance.quantized);
    let suite =
        Suite { open: &|| args.device.open(), tier: args.tier.unwrap_or(tier), tolerance, filters: &args.filter };
    let (mut passed, mut failed) = (0, 0);
    suite.run(|name, result| {
        let good = result.as_ref().is_ok_and(|outcome| outcome.passed());
        *if good { &mut passed } else { &mut failed } += 1;
        match result {
            Ok(_) if good && !args.verbose => {}
            Ok(outcome) if good => say!("ok    {name}: {outcome}")?,
            Ok(outcome) => say!("FAIL  {name}: {outcome}")?,
            Err(error) => say!("FAIL  {name}: {error}")?,
        }
        Ok(())
    })?;
    say!("{passed} passed, {failed} failed")?;
    match (passed, failed) {
        (0, 0) => Err(Error::Input("no case matches the filter".into())),
        (_, 0) => Ok(()),
        _ => Err(Error::Device(format!("{failed} cases failed"))),
    }
}

fn time(args: &Args) -> Result<()> {
    let open = || args.device.open();
    let plan = Plan { filters: &args.filter, ..plan(&args.device, &open, &args.rows, args.repetitions) };
    print_timings(&plan, args.output)
}

/// Every op, at sizes that suit the device.
pub(super) fn plan<'a>(device: &DeviceArgs, open: Open<'a>, batches: &'a [usize], repeats: usize) -> Plan<'a> {
    let (bytes, work, index_depths): (_, _, &[_]) = match device.choice() {
        Choice::Gpu => (1 << 30, 1 << 39, &[4096, 131_072, 491_520]),
        _ => (1 << 28, 1 << 33, &[4096]),
    };
    Plan { open, filters: &[], batches, index_depths, index_picks: &[512, 2048], bytes, work, repeats }
}

pub(super) fn print_timings(plan: &Plan, output: Output) -> Result<()> {
    if output == Output::Md {
        say!("| {:31} | rows |         µs |    GB/s | TFLOP/s |", "op")?;
        say!("| {:-<31} | ---: | ---------: | ------: | ------: |", "")?;
    }
    let mut timings = Vec::new();
    plan.run(|it| {
        if output == Output::Md {
            say!(
                "| {:31} | {:4} | {:10.2} | {:7.1} | {:7.2} |",
                it.name,
                it.rows,
                it.microseconds,
                it.gigabytes_per_second,
                it.teraflops
            )?;
        }
        timings.push(it);
        Ok(())
    })?;
    if timings.is_empty() {
        return Err(Error::Input("no op matches the filter".into()));
    }
    if output == Output::Json {
        say!("{:#}", serde_json::json!(timings))?;
    }
    Ok(())
}
