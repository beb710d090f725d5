"""Filtering and grouping events by a property, kept as JSON, as a variant, in a struct and in a column."""

from collections.abc import Callable, Iterator

from .engines import Bench, Engine, check_equal, in_turns
from .report import Figure, faster, within

PROPERTIES = {
    "amount": "(hash(n, 'amount') % 100000)::DOUBLE / 100",
    "browser": "['Chrome', 'Safari', 'Firefox', 'Edge'][1 + (hash(n, 'browser') % 4)::INTEGER]",
    "country": "'country ' || hash(n, 'country') % 40",
    "items": "(hash(n, 'items') % 12)::BIGINT",
    "mobile": "hash(n, 'mobile') % 3 > 0",
    "page": "'/products/' || hash(n, 'page') % 5000",
    "plan": "['free', 'team', 'pro', 'enterprise'][1 + (hash(n, 'plan') % 4)::INTEGER]",
    "session": "md5((n // 20)::VARCHAR)",
}

# Each query, with a place for every property that it reads.
QUERIES = {
    "Filter": "SELECT count(*) FROM {table} WHERE {plan} = 'pro'",
    "Group": "SELECT {country}, count(*) FROM {table} GROUP BY 1",
}

# Each way to a property: its table, and its spelling there.
PATHS = {
    "a JSON path": ("as_json", "(props->>'{}')"),
    "a plain column": ("as_columns", "{}"),
    "a variant's path with a cast": ("as_variant", "props.{}::VARCHAR"),
    "a variant's path": ("as_variant", "props.{}"),
    "a struct's field": ("as_struct", "props.{}"),
}


def spelled(query: str, path: str) -> str:
    table, way = PATHS[path]
    sql = query.format(table=table, **{name: way.format(name) for name in PROPERTIES})
    # The worker cannot print a variant. This casts only the few rows of the result.
    return f"SELECT k::VARCHAR, n FROM ({sql}) r(k, n)" if "GROUP BY" in sql else sql


def events(bench: Bench, count: int = 10_000_000) -> Iterator[Figure]:
    folder = bench.place().files
    source, duckdb, ours = f"read_parquet('{folder}/events.parquet')", bench.peer(), bench.rowlake(bench.place())
    fields = ", ".join(f"'{name}': {value}" for name, value in PROPERTIES.items())
    rows = f"SELECT n AS id, TIMESTAMP '2026-01-01' + to_seconds(n) AS ts, {{{fields}}} AS s FROM range({count}) r(n)"
    tables = {
        "as_json": "text::JSON AS props",
        "as_columns": ", ".join(f"s.{name} AS {name}" for name in PROPERTIES),
        "as_variant": "text::JSON::VARIANT AS props",
        "as_struct": "s AS props",
    }
    create = {name: f"CREATE TABLE {name} AS SELECT id, ts, {rest} FROM {source}" for name, rest in tables.items()}
    duckdb.run(
        f"COPY (SELECT *, to_json(s)::VARCHAR AS text FROM ({rows})) TO '{folder}/events.parquet'",
        f"ATTACH '{folder}/events.duckdb' AS own; USE own",
        create["as_json"],
        create["as_columns"],
        "CHECKPOINT",
    )
    ours.run(*create.values())

    for name, query in QUERIES.items():
        (expected,) = duckdb.run(spelled(query, "a plain column")).answers

        def contender(engine: Engine, sql: str, expected: list[list[str]] = expected) -> Callable[[int], list[float]]:
            def turn(_: int) -> list[float]:
                reply = engine.run(sql)
                check_equal(sql, reply.answers[0], expected)
                return reply.seconds

            return turn

        turns = [contender(ours, spelled(query, path)) for path in PATHS]
        peer, json, plain, *others = in_turns(5, contender(duckdb, spelled(query, "a JSON path")), *turns)
        yield faster(f"{name} {count:,} events by a JSON path", json, "DuckDB's own file", peer, 1)
        for path, seconds in zip([*PATHS][2:], others, strict=True):
            yield within(f"{name} {count:,} events by {path}", seconds, "A plain column", plain, 2)
