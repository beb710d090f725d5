"""DB-API's exceptions, and under them a class for each kind of error."""

from __future__ import annotations


class Warning(Exception):
    """DB-API requires this class. Rowlake never raises it."""


class Error(Exception):
    """The base of Rowlake's exceptions."""

    sqlstate: str | None = None
    """PostgreSQL's five characters for the error, such as `40001` for a conflict."""
    position: tuple[int, int] | None = None
    """The line and the character of a syntax error, both from 1."""
    row: int | None = None
    """The index of the row that a write was refused for."""


class InterfaceError(Error):
    """A handle cannot be used: it is closed, or from before a fork."""


class DatabaseError(Error):
    """The lake refused a request, or failed at it."""


class DataError(DatabaseError):
    """A value is wrong."""


class OperationalError(DatabaseError):
    """The request was right, and could not be carried out."""


class IntegrityError(DatabaseError):
    """A constraint is violated."""


class InternalError(DatabaseError):
    """Rowlake has a bug. Please report it."""


class ProgrammingError(DatabaseError):
    """A statement is wrong."""


class NotSupportedError(DatabaseError):
    """Rowlake lacks the feature that the message names."""


class InvalidError(DatabaseError):
    """The request or its data is wrong. Repeating it will not help."""


class InvalidDataError(InvalidError, DataError):
    """A value or an argument is wrong."""


class InvalidStatementError(InvalidError, ProgrammingError):
    """A statement is malformed, or not allowed here."""


class ConstraintError(InvalidError, IntegrityError):
    """A row violates NOT NULL or a CHECK constraint, or a change the table's being append-only."""


class NotFoundError(ProgrammingError):
    """The lake, schema, table, column or snapshot does not exist."""


class AlreadyExistsError(ProgrammingError):
    """A name or a key is taken."""


class DuplicateKeyError(AlreadyExistsError, IntegrityError):
    """A primary key is taken."""


class DeniedError(ProgrammingError):
    """A statement names a file outside the paths that its handle is confined to."""


class ConflictError(OperationalError):
    """Another commit got in the way. Nothing was written; run the work again."""


class CommitUnknownError(OperationalError):
    """The catalog was lost during a commit, which may have been applied. Look before you repeat it."""


class UnavailableError(OperationalError):
    """The catalog or the store cannot be used now, or the lake is closed. Nothing was written."""


class ExhaustedError(OperationalError):
    """The work needs more memory than it may use."""


class TimedOutError(OperationalError):
    """The work took longer than the lake's timeout. Nothing was written."""


class CancelledError(OperationalError):
    """The query was stopped before it had given these rows."""


class CorruptError(OperationalError):
    """Stored data is missing or damaged. Repair or restore it."""


_BY_KIND: dict[str, type[Error]] = {
    "AlreadyExists": AlreadyExistsError,
    "Cancelled": CancelledError,
    "CommitUnknown": CommitUnknownError,
    "Conflict": ConflictError,
    "Corrupt": CorruptError,
    "Denied": DeniedError,
    "Exhausted": ExhaustedError,
    "Internal": InternalError,
    "Invalid": InvalidStatementError,
    "NotFound": NotFoundError,
    "TimedOut": TimedOutError,
    "Unavailable": UnavailableError,
    "Unsupported": NotSupportedError,
}

# DB-API divides some kinds, as the first two characters of the SQLSTATE do.
_BY_CLASS: dict[tuple[str, str], type[Error]] = {
    ("AlreadyExists", "23"): DuplicateKeyError,
    ("Invalid", "22"): InvalidDataError,
    ("Invalid", "23"): ConstraintError,
}


def of_kind(kind: str, message: str, sqlstate: str, position: tuple[int, int] | None, row: int | None) -> Error:
    """The exception for one of the library's errors."""
    error = (_BY_CLASS.get((kind, sqlstate[:2])) or _BY_KIND.get(kind, DatabaseError))(message)
    error.sqlstate, error.position, error.row = sqlstate, position, row
    return error


def invalid(message: str) -> Error:
    """The exception for a wrong value or argument."""
    return of_kind("Invalid", message, "22000", None, None)
