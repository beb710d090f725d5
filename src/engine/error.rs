//! Errors on their way into DataFusion and out again.

use datafusion::error::DataFusionError;

use crate::error::{Error, ErrorKind};

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        DataFusionError::External(Box::new(error))
    }
}

/// Recovers the kind of a lake's error from a failed `DataFrame`, and gives DataFusion's own errors one.
impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = Error::find_in(&error) {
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
            DataFusionError::SQL(cause, _) => {
                Error::new(kind, cause.to_string().replace("sql parser error", "syntax error"))
            }
            // DataFusion would print the subquery's whole plan.
            DataFusionError::NotImplemented(what)
                if what.starts_with("Physical plan") && what.contains("<subquery>") =>
            {
                Error::new(
                    kind,
                    "not supported: a subquery of this form in this place; move it to WHERE, or join to it",
                )
            }
            DataFusionError::NotImplemented(what) => Error::new(kind, format!("not supported: {what}")),
            _ => Error::new(kind, root.message()),
        }
    }
}
