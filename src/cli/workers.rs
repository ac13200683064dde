//! The threads that a command works on.

use std::thread::JoinHandle;

use lfpatch::{Result, ResultExt};

/// File systems stop scaling before this, and each thread costs startup time.
const MAX_WORKERS: usize = 16;

/// Makes this thread one of the workers. It then never sleeps while others wake up, which would
/// take longer than all the work on a small set.
pub fn start() -> Result<()> {
    let workers =
        std::thread::available_parallelism().map_or(1, |count| count.get().min(MAX_WORKERS));
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(workers)
        .use_current_thread()
        .spawn_handler(|worker| {
            send_away(&std::thread::Builder::new().spawn(|| worker.run())?);
            Ok(())
        })
        .build();
    pool.map(std::mem::forget)
        .context(|| "cannot start threads")
}

/// Linux may queue a new thread behind its parent until the next tick, though other processors
/// are idle. Barring it from this one for a moment moves it at once. A failure only costs that time.
#[cfg(target_os = "linux")]
fn send_away(worker: &JoinHandle<()>) {
    use std::os::unix::thread::JoinHandleExt;

    const SIZE: usize = size_of::<libc::cpu_set_t>();
    // SAFETY: the sets are plain bits, of the size that is passed, and the handle keeps the thread's id valid.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        let here = libc::sched_getcpu() as usize;
        if here < 8 * SIZE && libc::sched_getaffinity(0, SIZE, &mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(here, &mut others);
            for set in [others, allowed] {
                libc::pthread_setaffinity_np(worker.as_pthread_t() as _, SIZE, &set);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn send_away(_: &JoinHandle<()>) {}
