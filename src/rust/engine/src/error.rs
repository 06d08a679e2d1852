//! The one error type: what kind of thing went wrong, the cause, and the way out.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub type Result<T> = std::result::Result<T, Error>;

/// Each kind is a condition class in R.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A file cannot be read, or is not ONNX.
    File,
    /// The file is ONNX, but the graph breaks the specification.
    Model,
    /// The model is valid, but needs something that the engine lacks.
    Unsupported,
    Input,
    Device,
    Limit,
}

impl ErrorKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Model => "model",
            Self::Unsupported => "unsupported",
            Self::Input => "input",
            Self::Device => "device",
            Self::Limit => "limit",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Puts the place, such as a node or an input, before the cause.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Unwinds to the nearest [`catching`], from an inner loop or a worker's task, which can return no error.
    pub fn raise(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

/// The result of `work`, or the error that it raised. A panic goes on.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|cause| Err(*cause.downcast().unwrap_or_else(|panic| resume_unwind(panic))))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.", self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, " {hint}"))
    }
}

impl std::error::Error for Error {}

/// An [`Error`] of the given kind, with a formatted message.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] of the given kind.
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`Error`] of the given kind unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+);
        }
    };
}
