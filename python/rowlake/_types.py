"""The shapes of arguments and of reports."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

from ._errors import Error, invalid


class ArrowStream(Protocol):
    """Rows that implement the Arrow PyCapsule interface, as the tables of pandas, Polars, pyarrow and DuckDB do."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Rows: TypeAlias = ArrowStream | Iterable[Any]
Row: TypeAlias = tuple[Any, ...]
Path: TypeAlias = str | os.PathLike[str]
Seconds: TypeAlias = float | timedelta
EpochUnit: TypeAlias = Literal["s", "ms", "us", "ns"]
OnConflict: TypeAlias = Literal["replace", "keep", "patch"]
Merge: TypeAlias = Literal["sum", "min", "max", "first", "last"]
OnBadRow: TypeAlias = Callable[[Error], object]
TableFormat: TypeAlias = Literal["iceberg", "delta"]


class Settings(TypedDict, total=False):
    """How a lake is opened."""

    data_path: Path | None
    catalog_schema: str | None
    read_only: bool
    create: bool
    encrypted: bool
    cache_bytes: int | None
    memory_limit: int | None
    threads: int | None
    concurrency: int | None
    query_timeout: Seconds | None
    compaction_timeout: Seconds | None


class Schedule(TypedDict, total=False):
    """When the scheduler does its jobs."""

    flush_interval: Seconds
    flush_rows: int
    flush_bytes: int
    backlog_cap: int
    tidy_interval: Seconds
    retention: Seconds
    file_retention: Seconds


class Compaction(TypedDict, total=False):
    """Which files a merge or a rewrite takes."""

    table: str
    filter: str
    min_file_size: int
    max_file_size: int
    max_compacted_files: int
    delete_threshold: float


_DURATIONS = ("_timeout", "_interval", "retention")


def completed(shape: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords as the extension module takes them: every one that `shape` has, and seconds as a `timedelta`."""
    known = shape.__annotations__
    for name in given.keys() - known:
        raise TypeError(f"unexpected keyword argument {name!r}; there are {', '.join(known)}")
    return {name: duration(name, given.get(name)) if name.endswith(_DURATIONS) else given.get(name) for name in known}


def duration(name: str, given: Seconds | None) -> timedelta | None:
    if given is None:
        return None
    span = given if isinstance(given, timedelta) else timedelta(seconds=given)
    if span < timedelta(0):
        raise invalid(f"{name} cannot be negative")
    return span


def instant(given: datetime) -> datetime:
    """A point in time as the extension module takes it. No lake has anything from before 1970."""
    if not isinstance(given, datetime):
        raise TypeError(f"a point in time is a datetime, and not a {type(given).__name__}")
    if given.utcoffset() is None:
        raise invalid(f"{given} has no time zone, and so is no one point in time")
    return max(given, datetime(1970, 1, 1, tzinfo=timezone.utc))


class Flushed(TypedDict):
    """The rows of a table that a flush moved to Parquet."""

    schema: str
    table: str
    rows: int


class Compacted(TypedDict):
    """The files of a table that a merge or a rewrite replaced."""

    schema: str
    table: str
    files_processed: int
    files_created: int


class Exported(TypedDict):
    """A version of a table's export. `location` is what a reader opens."""

    location: str
    version: int
    snapshot: int
    warnings: list[str]


class Adopted(TypedDict):
    """A table that was made from another format's."""

    snapshot: int
    files: int
    rows: int
    warnings: list[str]


class Imported(TypedDict):
    """What an import loaded. `notes` has the guesses that may surprise."""

    snapshot: int
    rows: int
    rejected: int
    files: int
    created: bool
    notes: list[str]


class BackedUp(TypedDict):
    """What a backup holds."""

    snapshot: int
    files: int
    files_copied: int


class Dropped(TypedDict):
    """A lost file that a repair removed, with each column's least and greatest value."""

    schema: str
    table: str
    file: str
    rows: int
    was_current: bool
    bounds: list[tuple[str, str, str]]


class Repaired(TypedDict):
    """What a repair did with each missing or damaged file."""

    restored: list[str]
    dropped: list[Dropped]
    lost: list[Error]


class Maintained(TypedDict):
    """What a round of maintenance did."""

    flushed: list[Flushed]
    outlived: int
    expired: list[int]
    compacted: list[Compacted]
    exported: list[Exported]
    deleted: list[str]
