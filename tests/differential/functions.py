"""Calls each function of src/sql/library in Rowlake and in DuckDB, and fails on any answer that differs or is refused.

The calls are made from the library's own declarations, so a new function is tried without being listed, and fails the test if
DuckDB answers none of its calls. Each is made with constants and with columns, in UTC and, if it takes a moment, in a zone.
"""

import math
import os
import random
import re
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from arguments import CALLS, CONSTANTS, KINDS, NAMED, NOT_IN_DUCKDB, TYPES
from dialect import is_known_difference
from engines import DuckDb, Lake, Refused

LIBRARY = Path(__file__).parents[2] / "src/sql/library"
CALLS_PER_FORM = 24
NUMBER = r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"


@dataclass(frozen=True)
class Parameter:
    type: str
    values: list
    is_constant: bool


def declarations():
    """Each form's names, the name and the kind of each parameter, how many of those it needs, and whether it aggregates."""
    for file in sorted(LIBRARY.glob("*.sql")):
        for names, listed in re.findall(r"^([a-z][\w, ]*?)(?:\((.*?)\))?\s+(?:=|->) ", file.read_text(), re.MULTILINE):
            parameters = [re.match(r"(\w+) ?([A-Z\[\]]*)", own).groups() for own in listed.split(", ") if own]
            needed = len(parameters) - listed.count(" = ")
            yield names.split(", "), parameters, needed, file.stem == "aggregates"


def choices(function, name, kind):
    """A parameter for each type that it is tried with."""
    for own in KINDS.get(kind or "ANY", [kind]):
        keys = (f"{function}.{name}", f"{name} {own}", name)
        named = next((NAMED[key] for key in keys if key in NAMED), None)
        is_constant = not CONSTANTS.isdisjoint(keys)
        values = named or [f"({value})::{own}" for value in TYPES[own]]
        yield Parameter(own, values + [f"NULL::{own}"] * (not is_constant and bool(kind or not named)), is_constant)
        if named and f"{name} {own}" not in NAMED:
            return


def is_same(got, wanted):
    """Texts whose fractional numbers may differ in their last digits."""
    if got is None or wanted is None:
        return got == wanted
    ours, theirs = re.split(NUMBER, got), re.split(NUMBER, wanted.replace("-nan", "nan"))

    def is_close(a, b):
        is_fraction = re.fullmatch(NUMBER, a) and re.fullmatch(NUMBER, b) and re.search("[.e]", a + b)
        return a == b or (is_fraction and math.isclose(float(a), float(b), rel_tol=1e-11, abs_tol=1e-11))

    return len(ours) == len(theirs) and all(map(is_close, ours, theirs))


class Sweep:
    def __init__(self, seed):
        self.draw, self.duck, self.lake = random.Random(seed), DuckDb(), Lake()
        self.faults, self.answered, self.zone = Counter(), Counter(), "UTC"

    def set_zone(self, zone):
        if zone != self.zone:
            self.zone = zone
            for engine in (self.duck, self.lake):
                engine.run(f"SET TimeZone = '{zone}'")

    def wanted(self, sql):
        try:
            return self.duck.run(sql)
        except Refused as error:
            if re.search("INTERNAL|FATAL", str(error)):
                self.duck = DuckDb()
                self.duck.run(f"SET TimeZone = '{self.zone}'")
            return None

    def difference(self, sql, wanted):
        try:
            got = self.lake.run(sql)
        except Refused as error:
            return str(error)
        cells = ([cell for row in rows for cell in row] for rows in (got, wanted))
        return None if len(got) == len(wanted) and all(map(is_same, *cells)) else got or "no rows"

    def check(self, name, query, cases):
        """Asks for all the cases that DuckDB answers in one query, and if that fails for each alone."""
        cases = [case for case in cases if self.wanted(query([case])) is not None]
        self.answered[name] += len(cases)
        if not cases or ((wanted := self.wanted(query(cases))) and not self.difference(query(cases), wanted)):
            return
        for sql in (query([case]) for case in cases):
            got = (wanted := self.wanted(sql)) and self.difference(sql, wanted)
            if got and not is_known_difference(sql, str(got)):
                self.faults[name] += 1
                if self.faults[name] <= 3:
                    print(f"{self.zone}: {sql}\n  Rowlake: {got!s:.300}\n  DuckDB:  {wanted!s:.300}", file=sys.stderr)

    def constants(self, name, calls):
        self.check(name, lambda calls: f"SELECT {', '.join(f'({call})::VARCHAR' for call in calls)}", calls)

    def scalar(self, names, parameters):
        cases = [*product(*(parameter.values for parameter in parameters))]
        cases = self.draw.sample(cases, min(len(cases), CALLS_PER_FORM))
        spelled = [f"{names[at % len(names)]}({', '.join(case)})" for at, case in enumerate(cases)]
        if re.search("unnest|subscripts|to_table", names[0]):
            self.check(
                names[0], lambda calls: " UNION ALL ".join(f"SELECT {call}::VARCHAR" for call in calls[:1]), spelled
            )
            return
        self.constants(names[0], spelled[: CALLS_PER_FORM // 3])
        by_call = {}
        for case in cases if parameters else []:
            given = [value if own.is_constant else f"c{at}" for at, (own, value) in enumerate(zip(parameters, case))]
            by_call.setdefault(f"{names[0]}({', '.join(given)})", []).append(case)
        for call, rows in by_call.items():
            self.check(names[0], lambda rows, call=call: f"SELECT {call}::VARCHAR {table(rows)} ORDER BY n", rows)

    def aggregate(self, names, parameters):
        """Over no rows, one, and several. The last argument that varies has no ties, as it may be a key."""
        queries, varying = [], [at for at, own in enumerate(parameters) if not is_fixed(own, at)]
        for size in (0, 1, 3, 6, 9):
            columns = [self.draw.choices(own.values, k=max(size, 1)) for own in parameters]
            if len(varying) > 1 or "arg_" in names[0]:
                keys = parameters[varying[-1]].values
                columns[varying[-1]] = self.draw.sample(keys, min(len(keys), max(size, 1)))
            given = [f"c{at}" if at in varying else column[0] for at, column in enumerate(columns)]
            order = " ORDER BY n" * bool(re.search("agg|any_value", names[0]))
            call = f"{self.draw.choice(names)}({', '.join(given)}{order})"
            queries.append(f"SELECT {call}::VARCHAR {table([*zip(*columns)])} WHERE n < {size}")
        for sql in queries:
            self.check(names[0], lambda queries: queries[0], [sql])

    def form(self, names, declared, is_aggregate):
        typings = [*product(*(choices(names[0], *parameter) for parameter in declared))]
        for parameters in self.draw.sample(typings, min(len(typings), 10)):
            has_moment = any(own.type == "TIMESTAMPTZ" for own in parameters) or re.search("time(stamptz)?$", names[0])
            for zone in ["UTC", "America/New_York"][: 1 + bool(has_moment)]:
                self.set_zone(zone)
                (self.aggregate if is_aggregate else self.scalar)(names, parameters)


def is_fixed(parameter, position):
    """An aggregate's count or separator is one for all rows."""
    return parameter.is_constant or (position > 0 and parameter.values[0] in ("1", "','"))


def table(rows):
    values = ", ".join(f"({at}, {', '.join(row)})" for at, row in enumerate(rows))
    return f"FROM (VALUES {values}) t(n, {', '.join(f'c{at}' for at in range(len(rows[0])))})"


def main(*seeds):
    sweep, only = Sweep(" ".join(seeds)), os.environ.get("ROWLAKE_FUNCTIONS", "")
    forms = [form for form in declarations() if re.search(only, form[0][0]) and form[0][0] not in NOT_IN_DUCKDB]
    for names, parameters, needed, is_aggregate in forms:
        if names[0].startswith("stored "):
            continue
        sweep.answered[names[0]] += 0
        if names[0] in CALLS:
            sweep.constants(names[0], CALLS[names[0]])
            continue
        for count in range(needed, len(parameters) + 1):
            sweep.form(names, parameters[:count], is_aggregate)
    sweep.lake.close()
    untried = [name for name, count in sweep.answered.items() if count == 0]
    print(f"{sweep.answered.total()} calls of {len(sweep.answered)} functions", file=sys.stderr)
    print(f"different: {dict(sweep.faults)}\nnever answered by DuckDB: {untried}", file=sys.stderr)
    return not sweep.faults and not untried


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
