"""The queries behind a product's dashboard, against databases that keep the events in storage of their own."""

import pathlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from . import offline
from .engines import Bench, Engine, check_equal, in_turns, time_agreeing
from .protocol import Reply
from .report import Figure, faster, spell, within

# Each column, with its type in standard SQL and in ClickHouse.
COLUMNS = {
    "id": ("BIGINT", "Int64"),
    "ts": ("TIMESTAMP", "DateTime64(6)"),
    "user_id": ("BIGINT", "Int64"),
    "kind": ("VARCHAR", "LowCardinality(String)"),
    "country": ("VARCHAR", "LowCardinality(String)"),
    "url": ("VARCHAR", "String"),
    "ms": ("INTEGER", "Int32"),
    "props": ("VARCHAR", "String"),
}

# `{user}` and `{id}` change each time that a statement runs.
QUERIES = {
    "Events by kind": "SELECT kind, count(*) AS hits FROM events GROUP BY kind ORDER BY hits DESC, kind",
    "Events by day": "SELECT date_trunc('day', ts) AS day, count(*), avg(ms) FROM events GROUP BY day ORDER BY day",
    "Distinct users by country": """SELECT country, count(DISTINCT user_id) AS users FROM events
        GROUP BY country ORDER BY users DESC, country LIMIT 10""",
    "Top pages": "SELECT url, count(*) AS hits FROM events GROUP BY url ORDER BY hits DESC, url LIMIT 10",
    "Top users": "SELECT user_id, count(*) AS hits FROM events GROUP BY user_id ORDER BY hits DESC, user_id LIMIT 10",
    "Pages that contain a text": "SELECT count(*) FROM events WHERE url LIKE '%/item/42%'",
    "The ten slowest rows": "SELECT * FROM events ORDER BY ms DESC, id LIMIT 10",
    "The twenty newest rows": "SELECT * FROM events ORDER BY ts DESC LIMIT 20",
    "One day's events by kind": """SELECT kind, count(*) FROM events
        WHERE ts >= '2026-01-02 00:00:00' AND ts < '2026-01-03 00:00:00' GROUP BY kind ORDER BY kind""",
    "One user's rows": "SELECT * FROM events WHERE user_id = {user} ORDER BY id",
    "The first and the last time": "SELECT min(ts), max(ts) FROM events",
    "Users who bought after a view": """SELECT count(*) FROM (
            SELECT min(CASE WHEN kind = 'view' THEN id END) AS viewed, max(CASE WHEN kind = 'buy' THEN id END) AS bought
            FROM events GROUP BY user_id
        ) AS users WHERE bought > viewed""",
}
BY_KEY = "A row by its key"
LOOKUPS = {BY_KEY: "SELECT * FROM events WHERE id = {id}", "A constant SELECT": "SELECT {id} AS id"}
# How many lookups make a turn.
LOOKUPS_AT_ONCE = 100
ROUNDS = 5

# What a service commits meanwhile, and how many of those in a second.
NEW_EVENT = "{id}, '{time}', 7, 'view', 'c7', 'https://shop.example/item/7', 70, '{}'"
RATE = 1000

FILE, CHDB, MEMORY = "DuckDB's own file", "chdb", "DuckDB in memory"


def write_source(file: pathlib.Path, count: int) -> None:
    """An event each second. A few users, countries and pages have many of them, and a few events are very slow."""

    def skewed(name: str, power: int, values: int) -> str:
        return f"floor(pow(hash(md5_number(n || '{name}')) / 2 ** 64, {power}) * {values})::INTEGER"

    kinds = ["view"] * 3 + ["click"] * 2 + ["search", "cart", "buy"]
    values = [
        "n",
        "TIMESTAMP '2026-01-01' + to_seconds(n)",
        skewed("user", 2, count // 10),
        f"{kinds}[1 + {skewed('kind', 1, len(kinds))}]",
        f"'c' || {skewed('country', 3, 200)}",
        f"'https://shop.example/item/' || {skewed('page', 3, count // 20)}",
        skewed("ms", 6, 900_000),
        """printf('{"plan":"p%d","ab":%d,"device":{"os":"os%d"}}', hash(n) % 4, hash(n) // 4 % 100, hash(n) // 400 % 5)""",
    ]
    columns = (f"({value})::{ty} AS {name}" for value, (name, (ty, _)) in zip(values, COLUMNS.items(), strict=True))
    offline.connect().execute(f"COPY (SELECT {', '.join(columns)} FROM range({count}) r(n)) TO '{file}'")


def definition(dialect: int = 0) -> str:
    return ", ".join(f"{name} {types[dialect]}" for name, types in COLUMNS.items())


def loaded(bench: Bench, count: int) -> dict[str, Engine]:
    """Rowlake and then its peers, each with the events in a table whose key is `id`."""
    folder = bench.place().files
    source = folder / "events.parquet"
    write_source(source, count)
    engines = {
        "Rowlake": bench.rowlake(bench.place()),
        FILE: bench.embedded("duckdb", str(folder / "events.duckdb")),
        CHDB: bench.embedded("chdb", str(folder / "chdb")),
        MEMORY: bench.embedded("duckdb", ":memory:"),
    }
    for name in ("Rowlake", FILE, MEMORY):
        engines[name].run(
            f"CREATE TABLE events ({definition()}, PRIMARY KEY (id))",
            f"INSERT INTO events SELECT * FROM read_parquet('{source}')",
        )
    engines[FILE].run("CHECKPOINT")
    engines[CHDB].run(
        f"CREATE TABLE events ({definition(1)}) ENGINE = MergeTree ORDER BY id",
        f"INSERT INTO events SELECT * FROM file('{source}', Parquet)",
        "OPTIMIZE TABLE events FINAL",
    )
    return engines


def scattered(number: int, count: int) -> int:
    return (number + 1) * 2_654_435_761 % count


def statements(sql: str, count: int, at_once: int) -> Callable[[int], list[str]]:
    """What each round asks."""

    def numbered(number: int) -> str:
        return sql.format(id=scattered(number, count), user=count * 3 // 100 + number)

    return lambda turn: [numbered(turn * at_once + number) for number in range(at_once)]


def warm_lookups(ours: Engine, peer: Engine, count: int) -> Iterator[Figure]:
    """Once both engines have read every value twice."""
    everything = f"SELECT {', '.join(f'count(DISTINCT length({name}::VARCHAR))' for name in COLUMNS)} FROM events"
    time_agreeing(1, lambda _: [everything], [ours, peer])
    for name, sql in LOOKUPS.items():

        def ids(turn: int, way: int) -> list[int]:
            first = (1000 + 2 * turn + way) * LOOKUPS_AT_ONCE
            return [scattered(first + number, count) for number in range(LOOKUPS_AT_ONCE)]

        def as_text(engine: Engine, way: int, turn: int, sql: str = sql) -> Reply:
            return engine.run(*(sql.format(id=n) for n in ids(turn, way)))

        def prepared(turn: int, sql: str = sql) -> Reply:
            return ours.ask("fetch", statement=sql.format(id="$1"), values=ids(turn, 1))

        def checked(run: Callable[[int], Reply], way: int, turn: int, sql: str = sql) -> list[float]:
            reply = run(turn)
            for rows, expected in zip(reply.answers, as_text(peer, way, turn).answers, strict=True):
                check_equal(sql, rows, expected)
            return reply.seconds

        theirs, text, fetched = in_turns(
            ROUNDS,
            lambda turn: as_text(peer, 0, turn).seconds,
            partial(checked, partial(as_text, ours, 0), 0),
            partial(checked, prepared, 1),
        )
        yield faster(f"{name}, warm", text, FILE, theirs, 1)
        yield faster(f"{name}, warm and prepared", fetched, FILE, theirs, 5)


def beside_writers(ours: Engine, judge: Engine, count: int, quiet: float) -> Iterator[Figure]:
    """The answers change while the writers run, so they are checked once those have stopped."""
    for engine in (ours, judge):
        engine.run("UPDATE events SET ms = ms + 1 WHERE id % 100 = 37")
    insert, began = f"INSERT INTO events VALUES ({NEW_EVENT})", time.perf_counter()
    ours.ask("start", writers=50, first=count, statement=insert, rate=RATE, maintained=True)
    times = []
    for sql in QUERIES.values():
        asked = statements(sql, count, 1)
        times.append(statistics.median(ours.run(*(asked(turn)[0] for turn in range(ROUNDS + 1))).seconds[1:]))
    commits = ours.ask("stop")
    rate = len(commits.seconds) / (time.perf_counter() - began)

    (ids,) = ours.run(f"SELECT id FROM events WHERE id >= {count}").answers
    check_equal(
        "new events, and failed commits", [[str(len(ids)), str(commits.failures)]], [[str(len(commits.seconds)), "0"]]
    )
    row = NEW_EVENT.replace("{id}", "n").replace("'{time}'", "TIMESTAMP '2026-01-01' + to_seconds(n)")
    judge.run(f"INSERT INTO events SELECT {row} FROM unnest([{', '.join(n for (n,) in ids)}]) r(n)")
    for sql in QUERIES.values():
        (text,) = statements(sql, count, 1)(0)
        check_equal(text, *(engine.run(text).answers[0] for engine in (ours, judge)))
    name = f"The {len(QUERIES)} queries beside writers, with 1% updated"
    yield within(name, statistics.geometric_mean(times), "with neither", quiet, 1.2)
    yield faster("Commits beside those queries", rate, "asked for", RATE, 0.95, "a second")


def dashboard(bench: Bench, count: int = 10_000_000) -> Iterator[Figure]:
    engines = loaded(bench, count)

    def measure(name: str, sql: str, at_once: int) -> dict[str, float]:
        times = dict(
            zip(engines, time_agreeing(ROUNDS, statements(sql, count, at_once), [*engines.values()]), strict=True)
        )
        print(f"{name}:", ", ".join(f"{who} {spell(taken, 's')}" for who, taken in times.items()), file=sys.stderr)
        return times

    def against_the_faster(name: str, times: dict[str, float], target: float) -> Figure:
        peer = min(FILE, CHDB, key=times.__getitem__)
        return faster(name, times["Rowlake"], peer, times[peer], target)

    queries = {name: measure(name, sql, 1) for name, sql in QUERIES.items()}
    for name, times in queries.items():
        yield against_the_faster(name, times, 0.5)
    means = {who: statistics.geometric_mean(times[who] for times in queries.values()) for who in engines}
    name = f"{len(QUERIES)} queries on {count:,} events, geometric mean"
    for peer, target in ((FILE, 2), (CHDB, 2), (MEMORY, None)):
        yield faster(name, means["Rowlake"], peer, means[peer], target)
    times = measure(BY_KEY, LOOKUPS[BY_KEY], LOOKUPS_AT_ONCE)
    for peer, target in ((FILE, 1), (CHDB, None)):
        yield faster(f"{BY_KEY}, from pages that are not decoded yet", times["Rowlake"], peer, times[peer], target)
    yield from warm_lookups(engines["Rowlake"], engines[FILE], count)
    yield from beside_writers(engines["Rowlake"], engines[MEMORY], count, means["Rowlake"])
