"""Lakes with many files, snapshots or tables.

Files and snapshots in such numbers are written straight into the catalog. Only the files that the queries
ask for exist, so an engine that failed to prune would fail outright.
"""

from collections.abc import Callable, Iterator
from functools import partial

from .engines import Bench, Engine, Place, check_equal, in_turns
from .report import Figure, faster, within

REAL_FILES, FILE_ROWS = 20, 1_000


def numbers(first: int, last: int) -> str:
    return f"WITH RECURSIVE r(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM r WHERE n < {last})"


def with_files(bench: Bench, count: int) -> Place:
    """A lake whose table `t` has so many files, each with the next thousand ids."""
    place = bench.place()
    engine = bench.rowlake(place)
    rows = "INSERT INTO t SELECT value, 'row ' || value FROM range({}, {})"
    engine.run(
        "CREATE TABLE t (id BIGINT, name VARCHAR)",
        *(rows.format(n * FILE_ROWS, (n + 1) * FILE_ROWS) for n in range(REAL_FILES)),
    )
    engine.close()
    if count > REAL_FILES:
        more, first, last = numbers(REAL_FILES, count - 1), f"n * {FILE_ROWS}", f"(n + 1) * {FILE_ROWS} - 1"
        place.execute(f"""
            INSERT INTO ducklake_data_file {more}
            SELECT n, table_id, begin_snapshot, NULL, NULL, n || substr(path, length(n || '') + 1), path_is_relative,
                   file_format, record_count, file_size_bytes, footer_size, {first}, NULL, NULL, NULL, NULL
            FROM r, ducklake_data_file WHERE data_file_id = 0;
            INSERT INTO ducklake_file_column_stats {more}
            SELECT n, table_id, column_id, column_size_bytes, value_count, null_count,
                   CASE column_id WHEN 1 THEN '' ELSE 'row ' END || ({first}),
                   CASE column_id WHEN 1 THEN '' ELSE 'row ' END || ({last}), NULL, NULL
            FROM r, ducklake_file_column_stats WHERE data_file_id = 0 ORDER BY n;
            UPDATE ducklake_snapshot SET next_file_id = {count} WHERE snapshot_id = {REAL_FILES + 1};
            UPDATE ducklake_table_stats SET record_count = {count * FILE_ROWS}, next_row_id = {count * FILE_ROWS};
            UPDATE ducklake_table_column_stats SET max_value = '{count * FILE_ROWS}' WHERE column_id = 1;
            {"ANALYZE ducklake_data_file, ducklake_file_column_stats" if place.schema else ""}
        """)
    return place


def look_up(engine: Engine, times: int, turn: int = 0) -> list[float]:
    ids = [(turn * times + n) * 7919 % (REAL_FILES * FILE_ROWS) for n in range(times)]
    reply = engine.run(*(f"SELECT name FROM t WHERE id = {n}" for n in ids))
    check_equal("the point queries", [row for rows in reply.answers for row in rows], [[f"row {n}"] for n in ids])
    return reply.seconds


def commit(engine: Engine, times: int) -> list[float]:
    return engine.run(*["INSERT INTO t VALUES (-1, 'new')"] * times).seconds


def anew(engine: Engine, place: Place) -> Callable[[int], list[float]]:
    return lambda turn: [engine.open(place) + look_up(engine, 1, turn)[0]]


def files(bench: Bench) -> Iterator[Figure]:
    place = with_files(bench, 100_000)
    ours, duckdb = bench.rowlake(), bench.peer()

    def after_commit(engine: Engine) -> Callable[[int], list[float]]:
        return lambda turn: [(commit(engine, 1), look_up(engine, 1, turn * 5 + n))[1][0] for n in range(5)]

    name = "Point query on 100,000 files"
    cold, peer_cold = in_turns(7, anew(ours, place), anew(duckdb, place))
    warm, peer_warm = in_turns(7, lambda turn: look_up(ours, 20, turn), lambda turn: look_up(duckdb, 3, turn))
    fresh, peer_fresh = in_turns(4, after_commit(ours), after_commit(duckdb))
    for engine in (ours, duckdb):
        engine.expect("SELECT count(*) FROM t WHERE id = -1", 2 * 5 * 5)
    yield faster(f"{name}, warm", warm, "DuckDB", peer_warm, 20)
    yield faster(f"{name}, after a commit", fresh, "DuckDB", peer_fresh, 20)
    yield faster(f"{name}, on a new handle", cold, "DuckDB", peer_cold, 1)


def updater(bench: Bench) -> Iterator[Figure]:
    """Another process updates one row at a time."""
    pairs = [
        (bench.rowlake(place), bench.rowlake(place)) for place in (with_files(bench, n) for n in (100_000, 10_000))
    ]

    def update(other: Engine, number: int) -> str:
        other.run(f"UPDATE t SET name = 'new {number}' WHERE id = {number * 7919 % (REAL_FILES * FILE_ROWS)}")
        return f"SELECT name FROM t WHERE id = {number * 7919 % (REAL_FILES * FILE_ROWS)}"

    def read(reader: Engine, other: Engine, index: int, turn: int) -> list[float]:
        number = 4 * turn + index
        reply = reader.run(*[update(other, number)] * 2)
        check_equal("the updated row", [row for rows in reply.answers for row in rows], [[f"new {number}"]] * 2)
        return [reply.seconds[index]]

    def flush(reader: Engine, other: Engine, turn: int) -> list[float]:
        query = update(other, 4 * turn + 2)
        reader.run(query)
        seconds = reader.run("CALL flush_inlined_data()").seconds
        other.expect(query, f"new {4 * turn + 2}")
        return seconds

    after, warm = in_turns(20, *(partial(read, *pairs[0], index) for index in (0, 1)))
    yield within("Point query on 100,000 files, after another process's UPDATE", after, "with none", warm, 2)
    many, fewer = in_turns(7, *(partial(flush, *pair) for pair in pairs))
    yield within("Flush of one UPDATE on 100,000 files", many, "on 10,000", fewer, 2)


def million_files(bench: Bench) -> Iterator[Figure]:
    places = [with_files(bench, count) for count in (REAL_FILES, 100_000, 1_000_000)]
    engines = [*map(bench.rowlake, places)]
    few, some, many = engines
    _, tenth, whole = in_turns(3, *(partial(look_up, engine, 10) for engine in engines))
    each = (many.memory("VmRSS") - few.memory("VmRSS")) / 1_000_000
    some.expect("SELECT count(*) FROM t", 100_000 * FILE_ROWS)
    yield within("Point query on 1,000,000 files, warm", whole, "on 100,000", tenth, 10)
    yield Figure("Resident memory for each of them", f"{each:.0f} bytes", "", "", "under 500", each < 500)
    tenth, whole = in_turns(3, *map(anew, engines[1:], places[1:]))
    yield within("Point query on 1,000,000 files, on a new handle", whole, "on 100,000", tenth, 10)


def with_snapshots(bench: Bench, count: int) -> Place:
    """Snapshot `n` is dated `n` seconds into 2020."""
    place, last = with_files(bench, REAL_FILES), REAL_FILES + 1
    date = "to_timestamp(1577836800 + {})" if place.schema else "datetime(1577836800 + {}, 'unixepoch') || '+00'"
    place.execute(f"""
        UPDATE ducklake_snapshot SET snapshot_time = {date.format("snapshot_id")};
        INSERT INTO ducklake_snapshot {numbers(last + 1, count)}
        SELECT n, {date.format("n")}, schema_version, next_catalog_id, next_file_id
        FROM r, ducklake_snapshot WHERE snapshot_id = {last};
        INSERT INTO ducklake_snapshot_changes {numbers(last + 1, count)} SELECT n, 'inlined_insert:1', NULL, NULL, NULL FROM r
    """)
    return place


def with_tables(bench: Bench, count: int) -> Place:
    place = with_files(bench, REAL_FILES)
    engine = bench.rowlake(place)
    create = "CREATE TABLE other_{} (id BIGINT, seen TIMESTAMP, kind VARCHAR, value DOUBLE)"
    for first in range(0, count, 100):
        engine.run("BEGIN", *map(create.format, range(first, first + 100)), "COMMIT")
    engine.close()
    return place


def against_new_lake(bench: Bench, what: str, grown: Place) -> Iterator[Figure]:
    lakes = [(place, bench.rowlake()) for place in (grown, with_files(bench, REAL_FILES))]

    def compare(name: str, target: float, measure: Callable[[Place, Engine, int], list[float]]) -> Figure:
        large, new = in_turns(10, lambda turn: measure(*lakes[0], turn), lambda turn: measure(*lakes[1], turn))
        return within(f"{name} with {what}", large, "a new lake", new, target)

    yield compare("Opening", 20, lambda place, engine, _: [engine.open(place)])
    yield compare("Warm point query", 1.5, lambda _, engine, turn: look_up(engine, 50, turn))
    yield compare("Commit", 1.5, lambda _, engine, __: commit(engine, 100))
    for _, engine in lakes:
        engine.expect("SELECT count(*) FROM t WHERE id = -1", 1_100)


def snapshots(bench: Bench) -> Iterator[Figure]:
    return against_new_lake(bench, "1,000,000 snapshots", with_snapshots(bench, 1_000_000))


def count_rows(engine: Engine, query: str, _: int) -> list[float]:
    reply = engine.run(query)
    check_equal(query, reply.answers[0], [[str(REAL_FILES * FILE_ROWS)]])
    return reply.seconds


def history(bench: Bench) -> Iterator[Figure]:
    engines = [bench.rowlake(with_snapshots(bench, count)) for count in (1_000_000, 100_000)]
    for name, query in [
        ("AT (TIMESTAMP)", "SELECT count(*) FROM t AT (TIMESTAMP => '2020-01-02 00:00:00+00')"),
        ("Status", "SELECT rows FROM table_status(), history_status()"),
    ]:
        many, fewer = in_turns(7, *(partial(count_rows, engine, query) for engine in engines))
        yield within(f"{name} with 1,000,000 snapshots", many, "with 100,000", fewer, 1.5)


def tables(bench: Bench) -> Iterator[Figure]:
    return against_new_lake(bench, "10,000 tables", with_tables(bench, 10_000))
