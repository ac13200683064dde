//! The HIP host code, against a library that checks each call.

mod library;
mod refusals;

use std::thread;

use lf_engine::device::gpu::Image;
use lf_engine::device::{Device, Op, Span};
use lf_engine::optest::{Suite, Tier, Tolerance};
use lf_engine::{Error, Result};

use self::library::Hip;
use super::amd::images;
use super::compiled::scratch;

const PLENTY: usize = 8 << 30;
/// A GPU that no image is for.
const OTHER: &str = "gfx1100";

fn image() -> &'static Image {
    images().next().unwrap()
}

fn fitting() -> Hip {
    Hip::with(&[(image().target, PLENTY)])
}

fn message<T>(result: Result<T>) -> String {
    result.err().expect("it should fail").to_string()
}

/// Writes, runs a batch of one kernel three times, and reads. This makes every call that a working GPU gets.
fn work(device: &mut dyn Device, rows: usize) -> Result<()> {
    let (input, output) = (device.floats(rows, 64)?, device.floats(rows, 64)?);
    let values: Vec<_> = (0..rows * 64).map(|index| index as f32).collect();
    device.write(input, &values)?;
    for _ in 0..3 {
        let copy = Op::Gather { input, picks: (0..rows).collect(), output };
        device.run(&[Span { slot: 0, position: 0, rows }], &[copy])?;
    }
    assert_eq!(device.read(output, 1)?, [0.0; 64], "no kernel really runs, and memory starts as zeros");
    assert_eq!(device.read(input, rows)?, values);
    Ok(())
}

/// The results are wrong, since no kernel runs, but each launch is checked against the code object and AMD's limits.
#[test]
fn the_op_suite_makes_only_valid_calls() {
    let mut failures = Vec::new();
    for image in images() {
        let hip = Hip::with(&[(image.target, PLENTY)]);
        let suite = Suite { open: &|| hip.open(image), tier: Tier::Small, tolerance: Tolerance::GPU, filters: &[] };
        let finished = suite.run(|name, result| {
            failures.extend(result.err().map(|error| format!("{} {name}: {error}", image.target)));
            Ok(())
        });
        finished.unwrap();
        assert!(hip.kernels_run()[0] > 0);
        hip.assert_clean();
    }
    assert!(failures.is_empty(), "these cases failed:\n{}", failures.join("\n"));
}

#[test]
fn a_batch_that_comes_again_is_replayed() {
    let hip = fitting();
    work(&mut *hip.open(image()).unwrap(), 4).unwrap();
    assert_eq!(hip.kernels_run(), [1, 2]);
    hip.assert_clean();
}

#[test]
fn graphs_that_are_forgotten_are_released() {
    let hip = fitting();
    let mut device = hip.open(image()).unwrap();
    (1..=200).try_for_each(|rows| work(&mut *device, rows)).unwrap();
    drop(device);
    hip.assert_clean();
}

#[test]
fn each_step_may_be_on_a_new_thread() {
    fn elsewhere<T: Send>(step: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(step).join().unwrap())
    }
    let hip = Hip::with(&[(OTHER, PLENTY), (image().target, PLENTY)]);
    let mut device = elsewhere(|| hip.open(image())).unwrap();
    let input = elsewhere(|| device.floats(1, 64)).unwrap();
    let output = elsewhere(|| device.floats(1, 64)).unwrap();
    elsewhere(|| device.write(input, &[1.0; 64])).unwrap();
    for _ in 0..3 {
        let copy = Op::Gather { input, picks: vec![0], output };
        elsewhere(|| device.run(&[Span { slot: 0, position: 0, rows: 1 }], &[copy])).unwrap();
    }
    elsewhere(|| device.finish()).unwrap();
    elsewhere(|| assert_eq!(device.read(input, 1).unwrap(), [1.0; 64]));
    elsewhere(|| drop(device));
    hip.assert_clean();
}

#[test]
fn a_missing_library_is_named() {
    let path = scratch("absent.so");
    assert_eq!(message(image().open(&[&path])), format!("the driver library ({}) cannot be loaded", path.display()));
}

#[test]
fn a_missing_call_is_named() {
    let old = library::compile("old-hip.so", &["-DhipGraphLaunch=renamed"]);
    let message = message(image().open(&[old]));
    assert!(message.starts_with("the driver is too old") && message.contains("hipGraphLaunch"), "{message}");
}

#[test]
fn no_gpu_is_an_error() {
    let hip = Hip::with(&[]);
    assert_eq!(message(hip.open(image())), "hipGetDeviceCount failed: there is no GPU (100)");
    hip.assert_clean();
}

#[test]
fn the_wrong_gpu_is_named() {
    for image in images() {
        let hip = Hip::with(&[(OTHER, PLENTY)]);
        let message = message(hip.open(image));
        assert!(message.starts_with("Radeon gfx1100 cannot run its kernels"), "{message}");
        assert!(message.contains("the code is for another GPU"), "{message}");
        hip.assert_clean();
    }
}

#[test]
fn the_second_gpu_is_taken_where_only_it_fits() {
    for image in images() {
        let hip = Hip::with(&[(OTHER, PLENTY), (image.target, PLENTY)]);
        let mut device = hip.open(image).unwrap();
        assert_eq!(device.name(), format!("Radeon {}", image.target));
        work(&mut *device, 4).unwrap();
        drop(device);
        hip.assert_clean();
    }
}

#[test]
fn too_little_memory_gives_the_amounts_and_spoils_nothing() {
    let hip = Hip::with(&[(image().target, (64 << 20) + (512 << 10))]);
    let mut device = hip.open(image()).unwrap();
    device.floats(16, 1 << 18).unwrap();
    let error = device.floats(100, 1 << 18).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { wanted: 100, used: 16, free: 48, .. }), "{error}");
    work(&mut *device, 4).unwrap();
    drop(device);
    hip.assert_clean();
}

#[test]
fn any_call_that_fails_is_named_and_nothing_leaks() {
    let mut faults = Vec::new();
    for calls in 0.. {
        let hip = fitting();
        hip.fail_after(calls);
        let result = hip.open(image()).and_then(|mut device| {
            let result = work(&mut *device, 4);
            // A GPU that fails while it is being closed has no one to tell.
            hip.fail_after(-1);
            result
        });
        let Some(call) = hip.failed_call() else {
            result.unwrap();
            assert!(calls > 20, "only {calls} calls were tried");
            break;
        };
        let message = message(result);
        assert!(message.contains(&format!("{call} failed: unknown error (999)")), "{message}");
        let leak = hip.leak().map(|kind| format!("a {kind} leaked"));
        faults.extend(hip.misuse().or(leak).map(|fault| format!("after {call} failed, {fault}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
