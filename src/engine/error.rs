//! Errors on their way into DataFusion and out again.

use arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;

use crate::error::{Error, ErrorKind, error, sqlstate};
use crate::format::names;

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        DataFusionError::External(Box::new(error))
    }
}

/// Recovers the kind of a lake's error from a failed `DataFrame`, and gives DataFusion's own errors one.
impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::of_datafusion(&error)
    }
}

impl Error {
    pub(crate) fn of_arrow(error: &ArrowError) -> Self {
        let code = match error {
            ArrowError::DivideByZero => Some(sqlstate::DIVISION_BY_ZERO),
            ArrowError::ArithmeticOverflow(_) => Some(sqlstate::OUT_OF_RANGE),
            ArrowError::CastError(_) | ArrowError::ParseError(_) => Some(sqlstate::BAD_VALUE),
            _ => None,
        };
        code.into_iter().fold(Error::new(ErrorKind::Invalid, error.to_string()), Error::coded)
    }

    pub(crate) fn of_datafusion(error: &DataFusionError) -> Self {
        if let Some(ours) = Error::find_in(error) {
            return ours;
        }
        let root = error.find_root();
        let kind = match root {
            DataFusionError::NotImplemented(_) => ErrorKind::Unsupported,
            DataFusionError::ResourcesExhausted(_) => ErrorKind::Exhausted,
            DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => ErrorKind::Internal,
            DataFusionError::ObjectStore(cause) if matches!(**cause, object_store::Error::NotFound { .. }) => {
                ErrorKind::NotFound
            }
            DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        };
        match root {
            DataFusionError::ArrowError(cause, _) => Error::of_arrow(cause),
            DataFusionError::SQL(cause, _) => Error::syntax(cause),
            DataFusionError::SchemaError(cause, _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
            {
                no_column(field, valid_fields)
            }
            DataFusionError::ResourcesExhausted(what) => {
                Error::new(kind, format!("the statement needs more than the memory limit allows: {what}"))
            }
            DataFusionError::NotImplemented(what) => Error::new(kind, format!("not supported: {what}")),
            _ => sqlstate_of(root).into_iter().fold(Error::new(kind, root.message()), Error::coded),
        }
    }
}

fn no_column(wanted: &Column, known: &[Column]) -> Error {
    // A column of that name under another table's is nearest of all.
    let hint = match known.iter().find(|known| known.name == wanted.name) {
        Some(known) => format!("; did you mean {}?", known.flat_name()),
        None => names::suggestion(&wanted.name, known.iter().map(Column::name)),
    };
    error!(Invalid, "column {} does not exist{hint}", wanted.flat_name()).coded(sqlstate::NO_COLUMN)
}

fn sqlstate_of(error: &DataFusionError) -> Option<&'static str> {
    Some(match error {
        DataFusionError::Plan(message) if message.starts_with("Invalid function") => sqlstate::NO_FUNCTION,
        DataFusionError::SchemaError(cause, _) if matches!(**cause, SchemaError::AmbiguousReference { .. }) => {
            sqlstate::AMBIGUOUS_COLUMN
        }
        DataFusionError::Plan(_) | DataFusionError::SchemaError(..) => sqlstate::CANNOT_PLAN,
        _ => return None,
    })
}
