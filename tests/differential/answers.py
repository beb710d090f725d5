"""Whether two answers are the same, apart from how each engine prints its values."""

import math
import re
from decimal import Decimal

SECONDS = {"year": 360 * 86400, "mon": 30 * 86400, "day": 86400, "hour": 3600, "min": 60, "sec": 1}


def seconds(text):
    total = sum(
        Decimal(count) * SECONDS[unit] for count, unit in re.findall(rf"(-?[\d.]+) ({'|'.join(SECONDS)})", text)
    )
    for sign, hours, minutes, rest in re.findall(r"(-?)(\d+):(\d\d):([\d.]+)", text):
        total += (int(hours) * 3600 + int(minutes) * 60 + Decimal(rest)) * (-1 if sign else 1)
    return total


def value(text, kind):
    if text is None:
        return None
    match kind:
        case "int" | "count" | "decimal" | "real":
            return Decimal(text)
        case "bool":
            return text[0] == "t"
        case "uuid":
            return text.replace("-", "")
        case "span":
            return seconds(text)
        case "date" | "moment" | "instant" | "time":
            text = re.sub(r"(Z|\+00(:00)?)$", "", text.replace("T", " ").removeprefix("+"))
            return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", text).removesuffix(" 00:00:00")
    return text


def is_same_value(got, wanted, kind):
    if isinstance(got, Decimal) and isinstance(wanted, Decimal):
        if got.is_nan() or wanted.is_nan():
            return got.is_nan() and wanted.is_nan()
        # DuckDB divides decimals as doubles, and a FLOAT prints few digits.
        tolerance = {"decimal": 1e-13, "real": 1e-6}.get(kind)
        return got == wanted or (tolerance is not None and math.isclose(got, wanted, rel_tol=tolerance, abs_tol=1e-15))
    return got == wanted


def rank(cell):
    if not isinstance(cell, Decimal):
        return (cell is None, str(cell))
    return (2, 0) if cell.is_nan() else (3, float(f"{cell:.5e}") if cell.is_finite() else cell, cell)


def place(row):
    return [rank(cell)[:2] for cell in row], [rank(cell) for cell in row]


def is_same(got, wanted, kinds, is_ordered):
    """Rows of text, in which None is NULL."""
    if len(got) != len(wanted) or any(len(row) != len(kinds) for row in got + wanted):
        return False
    try:
        got, wanted = ([[value(*cell) for cell in zip(row, kinds)] for row in rows] for rows in (got, wanted))
    except ArithmeticError:
        return False
    if not is_ordered:
        got, wanted = sorted(got, key=place), sorted(wanted, key=place)
    return all(all(map(is_same_value, ours, theirs, kinds)) for ours, theirs in zip(got, wanted))


def is_ordered(sql):
    """Whether the outermost query has an ORDER BY."""
    while (outer := re.sub(r"\([^()]*\)", " ", sql)) != sql:
        sql = outer
    return "ORDER BY" in sql
