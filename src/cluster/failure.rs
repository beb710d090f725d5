//! A task's error on its way to the session. Ballista passes on only its debugging text.

use ballista_core::error::BallistaError;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use datafusion::common::DataFusionError;

use crate::error::{Error, ErrorKind, error, sqlstate};

const MARK: &str = "rowlake-error:";

/// What a task can fail with. Any other kind arrives as the first.
const KINDS: [ErrorKind; 7] = {
    use ErrorKind::*;
    [Internal, Unavailable, NotFound, Invalid, Unsupported, Exhausted, Corrupt]
};
const CODES: [&str; 4] = [sqlstate::NOT_NULL, sqlstate::BAD_VALUE, sqlstate::OUT_OF_RANGE, sqlstate::DIVISION_BY_ZERO];

fn encode(error: &Error) -> String {
    let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0);
    format!("{MARK}{};", BASE64_URL_SAFE_NO_PAD.encode(format!("{kind} {} {error}", error.sqlstate())))
}

/// The error of a job that failed with this text.
pub fn decode(text: &str) -> Error {
    let ours = || {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.split_once(MARK)?.1.split_once(';')?.0).ok()?;
        let (kind, rest) = str::from_utf8(&bytes).ok()?.split_once(' ')?;
        let (code, message) = rest.split_once(' ')?;
        let error = Error::new(*KINDS.get(kind.parse::<usize>().ok()?)?, message);
        Some(CODES.into_iter().filter(|known| *known == code).fold(error, Error::coded))
    };
    ours().unwrap_or_else(|| error!(Unavailable, "the cluster could not finish the statement: {}", text.trim()))
}

/// `None` for Ballista's own, such as lost rows of an earlier stage, which the scheduler then makes again.
fn cause(error: &DataFusionError) -> Option<Error> {
    let DataFusionError::External(outer) = error.find_root() else { return Some(Error::of_datafusion(error)) };
    match outer.downcast_ref() {
        Some(BallistaError::DataFusionError(inner)) => cause(inner),
        Some(BallistaError::ArrowError(inner)) => Some(Error::of_arrow(inner)),
        Some(_) => None,
        None => Some(Error::of_datafusion(error)),
    }
}

/// The error that a task gives Ballista.
pub fn report(error: DataFusionError) -> DataFusionError {
    match cause(&error) {
        // The scheduler tries these again.
        Some(cause) if cause.kind() == ErrorKind::Unavailable => std::io::Error::other(encode(&cause)).into(),
        Some(cause) => DataFusionError::Execution(encode(&cause)),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_kind_code_and_text() {
        let sent = error!(Invalid, "column \"é\"; of\ntable t").coded(sqlstate::NOT_NULL);
        let arrived = decode(&format!("Job failed due to stage 1 failed: {:?}", report(sent.clone().into())));
        assert_eq!((format!("{arrived:?}"), arrived.sqlstate()), (format!("{sent:?}"), sqlstate::NOT_NULL));
        assert_eq!(decode("all executors were lost").kind(), ErrorKind::Unavailable);
    }
}
