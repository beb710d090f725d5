"""Runs each query of forms.sql on random tables, in Rowlake and in DuckDB, and fails on any answer that differs or is refused.

The tables are those of run.py, so each query meets NULLs, edge values and empty tables, in every layout. The first of a seed's
worlds is in UTC, and the others are in zones whose clocks change.
"""

import sys
from pathlib import Path

from answers import is_ordered
from engines import Refused
from functions import is_same
from grammar import Grammar
from run import World, say

ZONES = ("UTC", "America/New_York", "Australia/Lord_Howe")
INTERFACES = ("session", "both", "server")


def queries():
    lines = Path(__file__).with_suffix(".sql").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("--")]


def is_same_rows(got, wanted, sql):
    if not is_ordered(sql):
        got, wanted = sorted(got, key=str), sorted(wanted, key=str)
    return [*map(len, got)] == [*map(len, wanted)] and all(all(map(is_same, *rows)) for rows in zip(got, wanted))


def check(seed, zone, answered):
    """How many answers were wrong."""
    world, wrong = World(Grammar(f"{seed} {zone}"), None), 0
    world.history.append(f"SET TimeZone = '{zone}'")
    world.duck.run(world.history[-1])
    for lake in world.lakes.values():
        for interface in INTERFACES:
            lake.run(world.history[-1], interface)
    for number, query in enumerate(queries()):
        sql = f"SELECT COLUMNS(*)::VARCHAR FROM ({query})"
        if (wanted := world.wanted(sql, True)) is None:
            continue
        answered.add(query)
        for index, (layout, lake) in enumerate(world.lakes.items()):
            try:
                got = lake.run(sql, INTERFACES[(number + index) % 3], (number + index) % 4 > 0)
            except Refused as error:
                got = [[str(error)]]
            if not is_same_rows(got, wanted, query):
                ours, theirs = ([row for row in a if row not in b] for a, b in ((got, wanted), (wanted, got)))
                say(
                    f"wrong: seed {seed}, {zone}, {layout}\n  {query}\n  Rowlake: {ours!s:.300}\n  DuckDB:  {theirs!s:.300}"
                )
                wrong += 1
                break
    world.close()
    return wrong


def main(*seeds):
    answered = set()
    wrong = sum(check(seed, zone, answered) for seed in seeds for zone in ZONES)
    untried = [query for query in queries() if query not in answered]
    say(f"{len(answered)} queries, {wrong} wrong; never answered by DuckDB: {untried}")
    return wrong == 0 and not untried


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
