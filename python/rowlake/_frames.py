"""Data frames on their way in and out. Their libraries are imported only when one is asked for."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, time, timedelta
from itertools import chain, count
from typing import TYPE_CHECKING, Any, cast

from . import _native
from ._errors import invalid
from ._types import ArrowStream, Rows

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

# Lists that are nested more deeply are not left to pyarrow.
_MOST_LEVELS = 8


def incoming(rows: Rows, *, has_types: bool) -> ArrowStream | _native.Rows:
    """Rows as the extension module takes them. With `has_types`, the columns that they go to are not made from them."""
    if type(rows) is not list:
        library = sys.modules.get("pandas")
        if library and isinstance(rows, library.DataFrame):
            rows = _of_pandas(rows, has_types)
        if hasattr(rows, "__arrow_c_stream__"):
            return cast("ArrowStream", rows)
        if not isinstance(rows, Iterable) or isinstance(rows, Mapping | str | bytes):
            raise invalid(f"rows are a data frame, an Arrow stream or a list of dicts, and not a {type(rows).__name__}")
    added = _native.Rows()
    for row in rows:
        added.add(row)
    return added


def _of_pandas(frame: pandas.DataFrame, has_types: bool) -> Rows:
    import pandas
    import pyarrow

    frame = _with_index(frame)
    if frame.columns.has_duplicates:
        raise invalid(f"the frame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
    for name, kind in frame.dtypes.items():
        if isinstance(kind, pandas.PeriodDtype | pandas.IntervalDtype):
            raise invalid(f"column {name!r}: pandas' type {kind} has none in SQL")
    objects = [column.dropna().to_numpy() for _, column in frame.items() if column.dtype == object]
    if any(map(_needs_each_value, objects)):
        return _as_dicts(frame)
    try:
        table = pyarrow.Table.from_pandas(frame, preserve_index=False)
    except (pyarrow.ArrowException, ValueError, TypeError, OverflowError) as error:
        # Such as enums, integers of over 64 bits, or values of several classes.
        if objects:
            return _as_dicts(frame)
        raise invalid(f"the frame has no Arrow form: {'; '.join(map(str, error.args))}") from error
    for index, column in enumerate(table.columns if has_types else []):
        # pandas makes floats of a column that has no values.
        if pyarrow.types.is_floating(column.type) and column.null_count == len(column):
            table = table.set_column(index, table.field(index).name, pyarrow.nulls(len(column)))
    rows: Rows = table
    return rows


def _as_dicts(frame: pandas.DataFrame) -> Iterator[dict[str, Any]]:
    names, values = list(map(str, frame.columns)), frame.astype(object).where(frame.notna(), None)
    return (dict(zip(names, row, strict=True)) for row in values.itertuples(index=False, name=None))


def _with_index(frame: pandas.DataFrame) -> pandas.DataFrame:
    """With columns for the levels of its index, unless that only numbers the rows."""
    names = frame.index.names
    if None in names and len(frame) > 0 and (len(names) > 1 or frame.index.dtype.kind not in "iu"):
        raise invalid(
            "the frame's index has no name; name it with rename_axis(), or drop it with reset_index(drop=True)"
        )
    for name in names:
        if name is not None and list(frame.columns).count(name) == 1:
            level = frame.index.get_level_values(name)
            if not level.equals(frame[[name]].set_index(name).index):
                raise invalid(f"the frame's index and a column are both named {name!r}, and their values differ")
    levels = [name for name in names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _needs_each_value(values: Iterable[Any]) -> bool:
    """Whether pyarrow would change these objects to fit one type: it drops digits, zones and names, and adds keys."""
    import numpy

    for _ in range(_MOST_LEVELS):
        kinds = set(map(type, values))
        if any(issubclass(kind, Mapping | tuple | datetime | time | timedelta) for kind in kinds):
            return True
        if not any(issubclass(kind, list | numpy.ndarray) for kind in kinds):
            return False
        lists = (
            value
            for value in values
            if isinstance(value, list) or (isinstance(value, numpy.ndarray) and value.dtype == object)
        )
        # Each once, since a list may hold itself.
        values = list(chain.from_iterable({id(value): value for value in lists}.values()))
    return True


def to_arrow(table: _native.Table) -> pyarrow.Table:
    import pyarrow

    return pyarrow.RecordBatchReader.from_stream(table).read_all()


def to_polars(table: _native.Table) -> polars.DataFrame:
    import polars

    names = [name for name, _ in table.columns()]
    if len(set(names)) == len(names):
        return polars.DataFrame(table.plain())
    columns: dict[str, polars.Series] = {}
    for index, name in enumerate(names):
        others = (other for number in count(1) if (other := f"{name}_{number}") not in [*names, *columns])
        columns[next(others) if name in columns else name] = to_polars(table.select([index])).to_series()
    return polars.DataFrame(columns)


def to_pandas(table: _native.Table) -> pandas.DataFrame:
    import pandas

    columns = table.columns()
    series = {index: _series(table.select([index]), kind) for index, (_, kind) in enumerate(columns)}
    frame = pandas.DataFrame(series, index=pandas.RangeIndex(len(table)), copy=False)
    frame.columns = pandas.Index([name for name, _ in columns])
    return frame


def _series(column: _native.Table, kind: str) -> pandas.Series[Any]:
    import pandas
    import pyarrow

    # NumPy has no type for these, and would make floats of the integers within them.
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UUID", "VARIANT", "HUGEINT", "UHUGEINT", "TIME WITH")):
        return pandas.Series(column.column(0), dtype=object)
    values = to_arrow(column.plain()).column(0)
    if values.null_count > 0 and (pyarrow.types.is_integer(values.type) or pyarrow.types.is_boolean(values.type)):
        nullable = pandas.array(values[:0].to_numpy()).dtype
        return pandas.Series(nullable.__from_arrow__(values))
    try:
        converted = values.to_pandas()
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise invalid(f"column {column.columns()[0][0]!r} does not fit pandas: {error}") from error
    # Arrow's memory is shared with the lake's cache, and a frame can be written to.
    return pandas.Series(converted, copy=True)
