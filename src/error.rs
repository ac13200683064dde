//! The one error type: a category, a message, its causes, and what to do next.

use std::fmt::{self, Display};

use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong. It alone decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    /// A check or a build failed.
    Failed,
    /// Bad usage, manifest or environment.
    Invalid,
    /// A patch does not apply.
    Patch,
}

impl Category {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Invalid => 2,
            Self::Patch => 3,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Error(Box<Parts>);

#[derive(Clone, Debug, Serialize)]
struct Parts {
    category: Category,
    message: String,
    causes: Vec<String>,
    detail: Option<String>,
    hints: Vec<String>,
}

impl Error {
    pub fn new(category: Category, message: impl Display) -> Self {
        Self(Box::new(Parts {
            category,
            message: message.to_string(),
            causes: Vec::new(),
            detail: None,
            hints: Vec::new(),
        }))
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(Category::Failed, message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(Category::Invalid, message)
    }

    pub fn patch(message: impl Display) -> Self {
        Self::new(Category::Patch, message)
    }

    /// Wraps another library's error, keeping its chain of sources as causes.
    pub fn external(error: &dyn std::error::Error) -> Self {
        let mut wrapped = Self::invalid(error);
        wrapped.0.causes = std::iter::successors(error.source(), |cause| cause.source())
            .map(ToString::to_string)
            .collect();
        wrapped
    }

    /// Says what was being done; the present message becomes the first cause.
    #[must_use]
    pub fn context(mut self, message: impl Display) -> Self {
        let cause = std::mem::replace(&mut self.0.message, message.to_string());
        self.0.causes.insert(0, cause);
        self
    }

    /// Adds preformatted lines, such as an excerpt of a file or a log.
    #[must_use]
    pub fn with_detail(mut self, detail: impl Display) -> Self {
        self.0.detail = Some(detail.to_string());
        self
    }

    /// Adds a next step for the user.
    #[must_use]
    pub fn hint(mut self, hint: impl Display) -> Self {
        self.0.hints.push(hint.to_string());
        self
    }

    #[must_use]
    pub fn with_category(mut self, category: Category) -> Self {
        self.0.category = category;
        self
    }

    pub fn category(&self) -> Category {
        self.0.category
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Outermost first.
    pub fn causes(&self) -> &[String] {
        &self.0.causes
    }

    pub fn detail(&self) -> Option<&str> {
        self.0.detail.as_deref()
    }

    pub fn hints(&self) -> &[String] {
        &self.0.hints
    }
}

/// The message and its causes, on one line.
impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.causes()
            .iter()
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl std::error::Error for Error {}

macro_rules! external_errors {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::external(&error)
            }
        }
    )*};
}

external_errors!(
    std::io::Error,
    reqwest::Error,
    serde_json::Error,
    toml::ser::Error,
    walkdir::Error,
    zip::result::ZipError
);

impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::invalid(error.message())
    }
}

/// Adds context to any error.
pub trait ResultExt<T> {
    /// Says what was being done. An [`Error`] keeps its category; any other is [`Category::Invalid`].
    fn context<M: Display>(self, message: impl FnOnce() -> M) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> ResultExt<T> for Result<T, E> {
    fn context<M: Display>(self, message: impl FnOnce() -> M) -> Result<T> {
        self.map_err(|error| {
            let error: &(dyn std::error::Error + 'static) = &error;
            let ours = error.downcast_ref::<Error>().cloned();
            // libgit2's own text ends in its internal codes.
            let of_git = || {
                Some(Error::invalid(
                    error.downcast_ref::<git2::Error>()?.message(),
                ))
            };
            ours.or_else(of_git)
                .unwrap_or_else(|| Error::external(error))
                .context(message())
        })
    }
}
