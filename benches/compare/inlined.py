"""Reading and flushing a backlog of inlined rows."""

import statistics
from collections.abc import Callable, Iterator

from . import offline
from .engines import Bench, Engine, Place, check_equal, in_turns
from .report import Figure, faster
from .wide import wide_rows

ROWS, EACH_COMMIT = 100_000, 1_000
# The rows that are appended meanwhile have a NULL label, and so leave the answer as it is.
AGGREGATE = "SELECT label_0, count(*), sum(count_3), avg(measure_0) FROM t WHERE label_0 IS NOT NULL GROUP BY label_0"
APPEND = "INSERT INTO t (id) VALUES ({id})"


def inlined(bench: Bench) -> Iterator[Figure]:
    source = f"read_parquet('{wide_rows(bench, ROWS)}')"
    expected = offline.connect().execute(AGGREGATE.replace("FROM t", f"FROM {source}")).fetchall()

    def fill(start: Callable[[Place], Engine]) -> tuple[Place, Engine]:
        place = bench.place()
        engine, part = start(place), f"INSERT INTO t SELECT * FROM {source} WHERE id >= {{}} AND id < {{}}"
        engine.run(
            f"CALL lake.set_option('data_inlining_row_limit', {EACH_COMMIT})",
            f"CREATE TABLE t AS SELECT * FROM {source} LIMIT 0",
            *(part.format(first, first + EACH_COMMIT) for first in range(0, ROWS, EACH_COMMIT)),
        )
        if place.bytes():
            raise RuntimeError("the rows were not inlined")
        return place, engine

    def aggregate(engine: Engine, times: int) -> list[float]:
        reply = engine.run(*[AGGREGATE] * times)
        for rows in reply.answers:
            check_equal(AGGREGATE, rows, [[*map(str, row)] for row in expected])
        return reply.seconds

    def anew(place: Place, engine: Engine) -> list[float]:
        return [engine.open(place) + aggregate(engine, 1)[0]]

    def flush(place: Place, engine: Engine) -> float:
        aggregate(engine, 2)
        (seconds,) = engine.run("CALL ducklake_flush_inlined_data('lake')").seconds
        written = f"SELECT COLUMNS(c -> c NOT LIKE '_ducklake%') FROM '{place.files}/**/*.parquet'"
        if offline.connect().execute(f"FROM {source} EXCEPT ALL {written}").fetchone():
            raise RuntimeError("the flush left rows out")
        anew(place, engine)
        engine.close()
        return seconds

    name, ours, theirs = f"Aggregate over {ROWS:,} inlined rows", fill(bench.rowlake), fill(bench.peer)
    cold, peer_cold = in_turns(7, lambda _: anew(*ours), lambda _: anew(*theirs))
    warm, peer_warm = in_turns(7, lambda _: aggregate(ours[1], 20), lambda _: aggregate(theirs[1], 3))
    flushes = [(flush(*ours), flush(*theirs))]
    flushes += [(flush(*fill(bench.rowlake)), flush(*fill(bench.peer))) for _ in range(2)]
    flushed, peer_flushed = map(statistics.median, zip(*flushes, strict=True))
    _, engine = fill(bench.rowlake)
    engine.ask("start", writers=1, first=ROWS, statement=APPEND)
    busy = statistics.median(aggregate(engine, 300))
    appends = engine.ask("stop")
    if appends.failures or len(appends.seconds) < 300:
        raise RuntimeError(
            f"beside 300 queries, {len(appends.seconds)} appends succeeded and {appends.failures} failed"
        )
    engine.expect("SELECT count(*) FROM t", ROWS + len(appends.seconds))
    yield faster(f"{name}, warm", warm, "DuckDB", peer_warm, 20)
    yield faster(f"{name}, beside a writer", busy, "DuckDB with none", peer_warm, 20)
    yield faster(f"{name}, on a new handle", cold, "DuckDB", peer_cold, 1)
    yield faster(f"Flush of {ROWS:,} rows, warm", flushed, "DuckDB", peer_flushed, 3)
