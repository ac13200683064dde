//! What can go wrong in the engine.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What the user asked for cannot be done as it stands.
    #[error("{0}")]
    Input(String),
    #[error("{}: {problem}", path.display())]
    File { path: std::path::PathBuf, problem: String },
    #[error("the text takes at least {tokens} tokens, more than the context of {context}; shorten it or raise -c")]
    Context { tokens: usize, context: usize },
    #[error("the model's output is not finite: its weights are corrupt, or too large for this device's number format")]
    NotFinite,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("cannot write to standard output: {0}")]
    Output(std::io::Error),
    /// There is no usable device, or its driver failed.
    #[error("{0}")]
    Device(String),
    #[error("{device} is out of memory: {wanted} MiB more were needed, with {used} MiB in use and {free} MiB free")]
    OutOfMemory { device: String, wanted: usize, used: usize, free: usize },
    /// An op was given operands that do not fit together.
    #[error("{op}: {problem}")]
    Shape { op: &'static str, problem: String },
    /// The model uses something that the engine lacks.
    #[error("{0} is not supported")]
    Unsupported(String),
    #[error("{name}={value} is not understood; expected {expected}")]
    Switch { name: &'static str, value: String, expected: String },
}

impl Error {
    pub fn file(path: &std::path::Path, problem: impl std::fmt::Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }
}
