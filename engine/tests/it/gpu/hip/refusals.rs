//! The test library really refuses misuse, so that a clean run of the engine means something.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};

use super::{Hip, fitting, image};

/// An address or a handle.
type Word = usize;
type Launch =
    extern "C" fn(Word, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Word, *const *const u8, Word) -> c_int;

/// Calls a function of the library, with the types that `library.c` gives it.
macro_rules! call {
    ($hip:expr, $name:ident($($arg:expr => $type:ty),*)) => {
        unsafe { $hip.function::<extern "C" fn($($type),*) -> c_int>(stringify!($name))($($arg),*) }
    };
}

/// A GPU with a stream, 16 bytes of memory and the code object.
struct Session {
    hip: Hip,
    stream: Word,
    memory: Word,
    module: Word,
    _code: Vec<u64>,
}

impl Session {
    fn new() -> Self {
        let (hip, code) = (fitting(), bytemuck::pod_collect_to_vec(image().code));
        let [mut stream, mut memory, mut module] = [0; 3];
        let statuses = [
            call!(hip, hipInit(0 => c_uint)),
            call!(hip, hipSetDevice(0 => c_int)),
            call!(hip, hipStreamCreateWithFlags(&mut stream => *mut Word, 1 => c_uint)),
            call!(hip, hipMalloc(&mut memory => *mut Word, 16 => usize)),
            call!(hip, hipModuleLoadData(&mut module => *mut Word, code.as_ptr() => *const u64)),
        ];
        assert_eq!(statuses, [0; 5]);
        Self { hip, stream, memory, module, _code: code }
    }

    fn upload(&self, bytes: &[u8]) -> c_int {
        let (to, from, len) = (self.memory, bytes.as_ptr(), bytes.len());
        call!(self.hip, hipMemcpyHtoDAsync(to => Word, from => *const u8, len => usize, self.stream => Word))
    }

    fn function(&self, symbol: &CStr) -> Word {
        let (mut function, name) = (0, symbol.as_ptr());
        call!(self.hip, hipModuleGetFunction(&mut function => *mut Word, self.module => Word, name => *const c_char));
        function
    }

    fn launch(&self, extra_threads: c_uint, shared_bytes: c_uint) -> c_int {
        let (probe, parameter) = (lf_kernels::probe::BARRIER_PROBE.entry, [0; lf_kernels::PARAMETER_BYTES]);
        let function = self.function(&CString::new(probe.symbol).unwrap());
        let threads = probe.max_threads as c_uint + extra_threads;
        let launch = unsafe { self.hip.function::<Launch>("hipModuleLaunchKernel") };
        launch(function, 1, 1, 1, threads, 1, 1, shared_bytes, self.stream, &parameter.as_ptr(), 0)
    }
}

#[track_caller]
fn refuses<T>(problem: &str, misuse: impl FnOnce(&Session) -> T) {
    let session = Session::new();
    assert_eq!([session.upload(&[0; 16]), session.launch(0, 64 << 10)], [0, 0]);
    misuse(&session);
    let found = session.hip.misuse().unwrap_or_default();
    assert!(found.contains(problem), "expected `{problem}`, found `{found}`");
}

#[test]
fn misuse_is_refused() {
    refuses("outside live memory", |session| session.upload(&[0; 17]));
    refuses("outside live memory", |session| {
        assert_eq!(call!(session.hip, hipFree(session.memory => Word)), 0);
        session.upload(&[0])
    });
    refuses("lacks the symbol", |session| session.function(c"ABSENT__32x1"));
    refuses("too many threads", |session| session.launch(32, 0));
    refuses("64 KB", |session| session.launch(0, (64 << 10) + 1));
    refuses("never set the device", |session| std::thread::scope(|scope| drop(scope.spawn(|| session.upload(&[0])))));
    refuses("capture is under way", |session| {
        assert_eq!(call!(session.hip, hipStreamBeginCapture(session.stream => Word, 1 => c_int)), 0);
        session.upload(&[0])
    });
}

#[test]
fn a_leak_is_seen() {
    assert_eq!(Session::new().hip.leak().as_deref(), Some("module"));
}
