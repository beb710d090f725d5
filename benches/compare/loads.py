"""Loading the dashboard's events: with and without a primary key, and from CSV."""

from collections.abc import Iterator
from functools import partial

from . import offline
from .dashboard import FILE, definition, write_source
from .engines import Bench, Engine, check_equal, in_turns
from .report import Figure, faster, within

TOTALS = "SELECT count(*), sum(id), sum(ms), max(ts), sum(length(url) + length(props)) FROM events"


def loads(bench: Bench, count: int = 10_000_000) -> Iterator[Figure]:
    folder = bench.place().files
    parquet, csv = folder / "events.parquet", folder / "events.csv"
    write_source(parquet, count)
    offline.connect().execute(f"COPY (FROM '{parquet}') TO '{csv}'")
    ours, on_file = bench.rowlake(), bench.embedded("duckdb", str(folder / "events.duckdb"))
    (expected,) = on_file.run(TOTALS.replace("events", f"'{parquet}'")).answers

    def load(engine: Engine, key: str, source: str, _: int) -> list[float]:
        if engine is not on_file:
            engine.open(bench.place())
        engine.run(f"CREATE OR REPLACE TABLE events ({definition()}{key})")
        seconds = engine.run(f"INSERT INTO events SELECT * FROM {source}").seconds
        check_equal(source, engine.run(TOTALS).answers[0], expected)
        return seconds

    of_parquet, of_csv = f"read_parquet('{parquet}')", f"read_csv('{csv}')"
    plain, keyed, text, in_lake, in_file = in_turns(
        3,
        partial(load, ours, "", of_parquet),
        partial(load, ours, ", PRIMARY KEY (id)", of_parquet),
        *(partial(load, engine, "", of_csv) for engine in (ours, bench.peer(), on_file)),
    )
    yield within(f"Loading {count:,} events with a key", keyed, "without one", plain, 1.3)
    yield faster(f"Loading {count:,} events from CSV", text, "DuckDB", in_lake, 1)
    yield faster(f"Loading {count:,} events from CSV", text, FILE, in_file, 1)
