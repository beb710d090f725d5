"""Runs random statements in Rowlake and in DuckDB, and fails on any answer that differs. `tests/it/duckdb` starts it.

Four lakes hold the same rows, each in its own way. Every statement runs in all four, by another interface in each, and with the
optimizer on in two and off in two. Where DuckDB gives another answer, PostgreSQL decides if it can run the statement.
"""

import os
import re
import resource
import sys
from collections import Counter
from contextlib import contextmanager, suppress

from answers import is_ordered, is_same
from engines import DuckDb, Lake, Postgres, Refused, definitions, with_narrow_sums, with_rows_spelled_out
from grammar import Grammar
from tree import least
from values import KIND_OF, TABLES

CASES_PER_LAKE = 100
MOST_REFUSED = 0.005
INTERFACES = ("session", "host", "server", "both")
# Each layout's limit of inlined rows.
LAYOUTS = {"inlined": 1000, "files": 0, "mixed": 3, "deleted": 3}
SHOWN = [name for name, kind in KIND_OF.items() if kind not in ("blob", "list", "struct")]
WHOLE = f"SELECT {', '.join(SHOWN)} FROM t", [KIND_OF[name] for name in SHOWN]


def say(*words):
    print(*words, file=sys.stderr, flush=True)


def gist(error):
    """An error without its names and numbers, so that like ones can be counted."""
    first = re.split(r"[\n({]", re.sub(r"^[A-Z][a-z]+: ", "", str(error)))[0]
    return re.sub(r"'[^']*'|\"[^\"]*\"|\b\w+\.\w+|-?\d+", "_", first)[:70]


@contextmanager
def undone(engine):
    engine.run("BEGIN")
    try:
        yield
    finally:
        with suppress(Refused):
            engine.run("ROLLBACK")


class World:
    """The same tables in every engine."""

    def __init__(self, draw, postgres):
        self.postgres, self.duck, self.lakes = postgres, DuckDb(), {name: Lake() for name in LAYOUTS}
        self.history, has_edges = list(definitions()), draw.chance(0.25)
        inserts = []
        for table in TABLES:
            ids = iter(draw.sample(range(24), 24))
            for size in draw.sample([7, 5, 3, 2, 1], draw.choice([0, 1, 2, 3, 3, 3, 3, 3, 4, 4])):
                inserts.append((table, draw.rows(table, [next(ids) for _ in range(size)], has_edges)))
        for name, lake in self.lakes.items():
            self.fill(lake, name, inserts, draw)
        self.history += [f"INSERT INTO {table} VALUES {row}" for table, rows in inserts for row in rows]
        self.replay(self.duck)

    def fill(self, lake, layout, inserts, draw):
        steps = [f"CALL set_option('data_inlining_row_limit', {LAYOUTS[layout]})", *definitions()]
        for table in TABLES:
            clauses = ("PARTITIONED BY (p)", "PARTITIONED BY (year(d))", "SORTED BY (a)")
            steps += [f"ALTER TABLE {table} SET {draw.choice(clauses)}"] * draw.chance(0.3)
        for table, rows in inserts:
            doomed = draw.rows(table, [-1, -2][: draw.randint(0, 2)], False) if layout == "deleted" else []
            steps.append(f"INSERT INTO {table} VALUES {', '.join(draw.sample(rows + doomed, len(rows + doomed)))}")
            steps += ["CALL flush_inlined_data()"] * (layout == "deleted" and draw.chance(0.2))
        for sql in steps + [f"DELETE FROM {table} WHERE id < 0" for table in TABLES]:
            lake.run(sql)

    def replay(self, engine):
        for sql in self.history:
            engine.run(sql)

    def close(self):
        for lake in self.lakes.values():
            lake.close()

    def judged(self, engine, sql, kinds):
        """A query's rows, or the table as a change would leave it."""
        if kinds:
            return engine.run(sql)
        with undone(engine):
            engine.run(sql)
            return engine.run(WHOLE[0])

    def wanted(self, sql, kinds):
        try:
            return self.judged(self.duck, sql, kinds)
        except Refused as error:
            if re.search("INTERNAL|FATAL", str(error)):
                self.duck = DuckDb()
                self.replay(self.duck)
            return None

    def second_opinion(self, sql, kinds):
        """PostgreSQL's answer for the rows that DuckDB has now, or None."""
        try:
            for definition in definitions():
                self.postgres.run(definition)
            for table in TABLES:
                cells = (f"coalesce('''' || {name}::VARCHAR || '''', 'NULL')" for name in [*KIND_OF][:-2])
                lists = "coalesce('''' || translate(l::VARCHAR, '[]', '{}') || '''', 'NULL')"
                pair = "if(r IS NULL, 'NULL', format('ROW({}, {})', coalesce(r.i::TEXT, 'NULL'), coalesce('''' || r.w || '''', 'NULL')))"
                for row in self.duck.run(f"SELECT {', '.join([*cells, lists, pair])} FROM {table}"):
                    self.postgres.run(f"INSERT INTO {table} VALUES ({', '.join(row)})")
            return self.judged(self.postgres, sql, kinds)
        except Refused as error:
            self.objection = str(error).splitlines()[0]
            return None

    def verdict(self, got, wanted, sql, kinds):
        def same(other):
            return is_same(got, other, kinds or WHOLE[1], bool(kinds) and is_ordered(sql))

        if same(wanted):
            return "same"
        if (second := self.second_opinion(sql, kinds)) is not None:
            return "as PostgreSQL" if same(second) else "wrong"
        again = self.wanted(with_narrow_sums(with_rows_spelled_out(sql)), kinds)
        # It has a form in which DuckDB errs, and neither judge takes it in any other.
        if again is None and with_rows_spelled_out(sql) != sql:
            return "unjudged"
        return "asked again" if again is not None and same(again) else "wrong"

    def report(self, tree, kinds, layout, interface, is_optimized):
        """Shows the least statement that is still answered wrongly. A change is tried in the session alone."""
        lake = self.lakes[layout]

        def answers(tree):
            got = lake.run(str(tree), interface, is_optimized) if kinds else self.judged(lake, str(tree), None)
            return got, self.wanted(str(tree), kinds)

        def is_wrong(tree):
            with suppress(Refused):
                got, wanted = answers(tree)
                # A subquery in the statement's place has other columns.
                is_alike = wanted is not None and is_same(wanted, wanted, kinds or WHOLE[1], True)
                return is_alike and self.verdict(got, wanted, str(tree), kinds) == "wrong"
            return False

        say(f"  {tree}")
        tree = least(tree, is_wrong)
        say(f"  {tree}")
        with suppress(Refused):
            got, wanted = answers(tree)
            if not is_ordered(str(tree)):
                got, wanted = (
                    [row for row in a if a.count(row) != b.count(row)] for a, b in ((got, wanted), (wanted, got))
                )
            can_say = self.second_opinion(str(tree), kinds) is not None
            say(
                f"  Rowlake: {str(got)[:300]}\n  DuckDB:  {str(wanted)[:300]}"
                + ("" if can_say else f"\n  PostgreSQL cannot run it: {self.objection}")
            )


class Run:
    def __init__(self):
        self.counts, self.refusals = Counter(), {}

    def refuse(self, lake, interface, error, tree, is_optimized=True):
        """Keeps the least query that is refused in each way. A host's context has less SQL, and may refuse more."""
        self.counts["refused", interface] += 1
        if interface == "host" and "Internal" not in str(error) and not os.environ.get("ROWLAKE_HOST_REFUSALS"):
            return
        way = (interface == "host", gist(error))

        def is_refused(tree):
            try:
                lake.run(str(tree), interface, is_optimized)
            except Refused as other:
                return gist(other) == way[1]
            return False

        if way not in self.refusals:
            self.refusals[way] = [0, error, tree if tree.kind == "change" else least(tree, is_refused)]
        self.refusals[way][0] += 1

    def case(self, world, name, number):
        """Whether the engines still hold the same rows."""
        tree, kinds = Grammar(name).statement()
        sql, verdicts, is_alike = str(tree), set(), True
        if (wanted := world.wanted(sql, kinds)) is None:
            self.counts["not counted"] += 1
            return True
        self.counts["cases"] += 1
        for index, (layout, lake) in enumerate(world.lakes.items()):
            interface, is_optimized = INTERFACES[(number + index) % 4], (number // 4 + index) % 2 == 0
            # A host's context has no transactions, and so its change is tried once the session's is known to be right.
            is_tried = not kinds and interface == "host"
            try:
                if kinds:
                    got = lake.run(sql, interface, is_optimized)
                else:
                    got = world.judged(Interface(lake, "session" if is_tried else interface, is_optimized), sql, None)
            except Refused as error:
                self.refuse(lake, "session" if is_tried else interface, error, tree, is_optimized)
                verdicts.add("refused" if is_tried or interface != "host" else "same")
                continue
            verdict = world.verdict(got, wanted, sql, kinds)
            if verdict == "wrong" and "wrong" not in verdicts:
                say(f"wrong: case {name}, {layout}, {interface}, optimizer {'on' if is_optimized else 'off'}")
                world.report(tree, kinds, layout, interface, is_optimized)
            verdicts.add(verdict)
        if not kinds and verdicts == {"same"}:
            is_alike = self.keep(world, name, tree, wanted, number)
            verdicts |= set() if is_alike else {"wrong"}
        self.counts.update(verdicts - {"same"})
        return is_alike

    def keep(self, world, name, tree, wanted, number):
        world.duck.run(sql := str(tree))
        world.history.append(sql)
        for index, (layout, lake) in enumerate(world.lakes.items()):
            interface = INTERFACES[(number + index) % 4]
            try:
                lake.run(sql, interface)
            except Refused as error:
                self.refuse(lake, interface, error, tree)
                lake.run(sql)
            if not is_same(got := lake.run(WHOLE[0]), wanted, WHOLE[1], False):
                say(
                    f"wrong: case {name}, {layout}, {interface}, once committed\n  {sql}\n  {[row for row in got if row not in wanted][:2]}"
                )
                return False
        return True

    def summary(self):
        for (is_hosts, _), (times, error, tree) in sorted(self.refusals.items(), key=lambda way: -way[1][0]):
            say(f"refused {times} times{' by a host' * is_hosts}: {str(error).splitlines()[0][:300]}\n  {tree}")
        counts = self.counts
        say(
            f"{counts['cases']} cases: {counts['wrong']} wrong, {counts['refused']} refused by a session or the server, "
            f"{counts['refused', 'host']} by a host's context, {counts['as PostgreSQL']} decided by PostgreSQL, "
            f"{counts['asked again']} by DuckDB asked in other words, {counts['unjudged']} by neither; "
            f"{counts['not counted']} more that DuckDB refuses"
        )
        return counts["wrong"] == 0 and counts["refused"] <= max(3, MOST_REFUSED * counts["cases"])


class Interface:
    def __init__(self, lake, interface, is_optimized):
        self.run = lambda sql: lake.run(sql, interface, is_optimized)


def main(url, *seeds):
    # On a few statements DuckDB takes all the memory that it can get, whatever its own limit.
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    run, postgres = Run(), Postgres(url)
    try:
        for seed in seeds:
            world, wanted, number = World(Grammar(seed), postgres), run.counts["cases"] + CASES_PER_LAKE, 0
            while run.counts["cases"] < wanted and run.case(world, f"{seed}.{number}", number):
                number += 1
            world.close()
    finally:
        postgres.close()
    return run.summary()


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
