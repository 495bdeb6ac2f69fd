//! The one error type.

use polars::prelude::PolarsError;
use serde::{Deserialize, Serialize};

use crate::names::printable;
use crate::{Code, Location};

/// A result with Landfall's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The pipeline's settings are wrong, or do not fit the table. Change them.
    Config,
    /// An extract or frame cannot be read as it is. Mend it, or the setting that the message names.
    Input,
    /// A source or sink could not be reached, or was busy. Run again later.
    Unavailable,
    /// Another writer got in first and nothing was written. A run tries again by itself; a proposal must be made again.
    Conflict,
    /// A source, a sink or the local disk failed.
    Storage,
    /// A rebuild or an undo would lose the data that the message lists. Confirm it, or leave the table as it is.
    Unconfirmed,
    /// A fault in Landfall, an adapter or a transform.
    Internal,
}

/// A failure, with a message that names its place. The message never holds a secret.
#[derive(thiserror::Error)]
#[error("{}", printable(message))]
pub struct Error {
    kind: ErrorKind,
    code: Code,
    location: Box<Location>,
    message: String,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
    pub(crate) remedy: Option<Remedy>,
    /// Whether a sink would not even begin a transaction, so that nothing can be stored of it.
    pub(crate) is_from_opening: bool,
}

/// An [`Error`] as data, as the load log keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// What can be done about it.
    pub kind: ErrorKind,
    /// What happened, for people.
    pub message: String,
    /// Its cause, where that is finer than its kind.
    pub code: Code,
    /// Where it is.
    #[serde(flatten)]
    pub location: Location,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self { kind: error.kind, message: error.to_string(), code: error.code, location: error.location().clone() }
    }
}

/// What a run can do about a failure by starting again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Remedy {
    Repeat,
    /// Leave this column as the table has it.
    Pin(Box<str>),
}

/// An [`Error`] on its way from a task to the coordinator.
#[derive(Debug, Serialize, Deserialize)]
#[serde(from = "(Failure, Option<Remedy>)")]
pub(crate) struct SentError(#[serde(serialize_with = "send")] pub Error);

fn send<S: serde::Serializer>(error: &Error, serializer: S) -> Result<S::Ok, S::Error> {
    (Failure::from(error), &error.remedy).serialize(serializer)
}

impl From<(Failure, Option<Remedy>)> for SentError {
    fn from((Failure { kind, message, code, location }, remedy): (Failure, Option<Remedy>)) -> Self {
        Self(Error { code, location: location.into(), remedy, ..Error::new(kind, message) })
    }
}

/// This is what `main` prints of an error that it returns, so it is the message as it is.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self} ({:?})", self.kind)
    }
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            code: Code::Other,
            location: Box::default(),
            message: message.into(),
            source: None,
            remedy: None,
            is_from_opening: false,
        }
    }

    /// An error of kind [`ErrorKind::Config`].
    pub fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// An error of kind [`ErrorKind::Input`].
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// An error of kind [`ErrorKind::Storage`].
    pub fn storage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Storage, message)
    }

    /// An error of kind [`ErrorKind::Internal`].
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Attaches the cause, and ends the message with it.
    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        self.message = format!("{}: {cause}", self.message);
        self.with_source(cause)
    }

    /// Attaches a cause that the message has told already.
    #[must_use]
    pub fn with_source(self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { source: Some(cause.into()), ..self }
    }

    /// Starts the message with the place where it happened.
    #[must_use]
    pub fn at(mut self, place: impl std::fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Gives it a code, unless it has one.
    #[must_use]
    pub fn coded(self, code: Code) -> Self {
        Self { code: if self.code == Code::Other { code } else { self.code }, ..self }
    }

    /// Records the file or query, and starts the message with it.
    #[must_use]
    pub fn in_file(mut self, file: &str) -> Self {
        self.location.file = Some(file.into());
        self.at(file)
    }

    /// Records the sheet, and starts the message with it.
    #[must_use]
    pub fn on_sheet(mut self, sheet: &str) -> Self {
        self.location.sheet = Some(sheet.into());
        self.at(format!("sheet {sheet:?}"))
    }

    /// Records the line that the message names.
    #[must_use]
    pub fn with_line(mut self, line: u64) -> Self {
        self.location.line = Some(line);
        self
    }

    /// Records the column that the message names.
    #[must_use]
    pub fn with_column(mut self, column: &str) -> Self {
        self.location.column = Some(column.into());
        self
    }

    /// Its cause, where that is finer than its [kind](Self::kind).
    pub fn code(&self) -> Code {
        self.code
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Says that it is likely to pass at once, as when a server has dropped a connection. A run starts again twice.
    #[must_use]
    pub fn transient(self) -> Self {
        Self { remedy: Some(Remedy::Repeat), ..self }
    }

    /// Takes that back, once it has been tried again.
    #[must_use]
    pub fn lasting(self) -> Self {
        Self { remedy: None, ..self }
    }

    /// Says that a sink will not add or widen this column. The extracts that need that are refused, and the rest load.
    #[must_use]
    pub fn pinning(self, column: &str) -> Self {
        Self { remedy: Some(Remedy::Pin(column.into())), ..self }
    }

    pub(crate) fn on_opening(self) -> Self {
        Self { is_from_opening: true, ..self }
    }

    /// Whether it is [`transient`](Self::transient).
    pub fn is_transient(&self) -> bool {
        self.remedy == Some(Remedy::Repeat)
    }

    /// What the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<PolarsError> for Error {
    fn from(cause: PolarsError) -> Self {
        Self::internal("a frame operation failed").caused_by(cause)
    }
}
