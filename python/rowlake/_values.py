"""The classes of values that the extension module reads and makes, and the way from other classes to them."""

from __future__ import annotations

import enum
import sys
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

__all__ = ["UTC", "UUID", "Decimal", "Interval", "date", "datetime", "plain", "time", "timedelta", "zone"]

UTC = timezone.utc


class Interval(NamedTuple):
    """An INTERVAL that has months, which a `timedelta` cannot hold."""

    months: int = 0
    days: int = 0
    microseconds: int = 0


def zone(name: str) -> tzinfo | None:
    """The zone that Arrow calls so: an offset such as `+05:30`, or a name."""
    if name.startswith(("+", "-")):
        return time.fromisoformat(f"00:00{name}").tzinfo
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def plain(value: Any) -> object:
    """The same value in a class that the extension module knows, or is nearer to one."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=True)) if hasattr(value, "_fields") else list(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(type(value), "__dataclass_fields__"):
        from dataclasses import fields

        return {field.name: getattr(value, field.name) for field in fields(value)}
    if pandas and value is pandas.NA:
        return None
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _of_numpy(value)
    raise TypeError(f"a value of class {type(value).__name__} has no type in SQL")


def _of_numpy(value: Any) -> object:
    if value.ndim > 0:
        return list(value)
    item = value.item()
    # NumPy gives a bare count for a time that Python's own classes cannot hold.
    if value.dtype.kind in "mM" and isinstance(item, int):
        import pandas

        return pandas.Timestamp(value[()]) if value.dtype.kind == "M" else pandas.Timedelta(value[()])
    if isinstance(item, type(value)):
        raise TypeError(f"a value of class {type(value).__name__} has no type in SQL")
    return item
