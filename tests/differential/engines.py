"""The engines behind one method, `run`, which gives rows of text or raises Refused. A change gives no rows."""

import json
import os
import re
import sys
from itertools import accumulate

import duckdb
import psycopg
from values import COLUMNS, TABLES


class Refused(Exception):
    pass


def definitions():
    for index, table in enumerate(TABLES):
        yield f"DROP TABLE IF EXISTS {table}"
        yield f"CREATE TABLE {table} ({', '.join(f'{name} {types[index]}' for name, (_, *types) in COLUMNS.items())})"


def reads_lake(query):
    """False where in doubt. A named query counts only if it is read."""
    depths = accumulate({"(": 1, ")": -1}.get(character, 0) for character in query)
    ends = (at for at, depth in enumerate(depths) if depth == 0 and query[at : at + 2] == ") ")
    main = query[next(ends) :] if query.startswith("WITH") else query
    return re.search(r" [tuv][ )]" if "VALUES" in query else r" [tuvwz][ )]", main) is not None


def over_wire(connection, sql):
    try:
        result = connection.execute(sql.encode(), prepare=False).pgresult
    except psycopg.Error as error:
        raise Refused(str(error)) from None
    cells = ([result.get_value(row, column) for column in range(result.nfields)] for row in range(result.ntuples))
    return [[None if cell is None else bytes(cell).decode() for cell in row] for row in cells]


class Lake:
    """A lake of the test that has started this program, which answers each line of our output with one of its own."""

    def __init__(self):
        made = self.ask({"open": True})
        self.number = made["lake"]
        self.wire = psycopg.connect(f"postgres://rowlake@{made['address']}/rowlake", autocommit=True)
        self.is_optimized = {}

    def ask(self, request):
        print(json.dumps(request), flush=True)
        reply = json.loads(sys.stdin.readline())
        if "error" in reply:
            raise Refused(reply["error"])
        return reply

    def close(self):
        self.wire.close()
        self.ask({"close": self.number})

    def run(self, sql, interface="session", is_optimized=True):
        # A host's context keeps DataFusion's meaning for a query that reads no table of the lake.
        if interface == "host" and re.match(r"SELECT|WITH|\(", sql) and not reads_lake(sql):
            interface = "both"
        if self.is_optimized.get(interface, True) != is_optimized:
            self.is_optimized[interface] = is_optimized
            self.run(f"SET datafusion.optimizer.max_passes = {3 * is_optimized}", interface, is_optimized)
        sql = re.sub("(SEMI|ANTI) JOIN", r"LEFT \1 JOIN", sql)
        if interface == "host":
            for ours, theirs in (("UINTEGER", "INTEGER UNSIGNED"), ("BLOB", "BYTEA"), ("MATERIALIZED ", "")):
                sql = sql.replace(ours, theirs)
        if interface == "server":
            return over_wire(self.wire, sql)
        return self.ask({"lake": self.number, "interface": interface, "sql": sql})["rows"]


class DuckDb:
    """Without its optimizer, which is itself wrong at times, and dividing integers as Rowlake does."""

    def __init__(self):
        limits = {"threads": 1, "memory_limit": "512MB", "temp_directory": ""}
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False, **limits})
        self.connection.execute("SET TimeZone = 'UTC'; SET integer_division = true; PRAGMA disable_optimizer")

    def run(self, sql):
        try:
            if re.match(r"SELECT|WITH|\(", sql):
                return [list(row) for row in self.connection.sql(sql).select("COLUMNS(*)::VARCHAR").fetchall()]
            self.connection.execute(sql)
            return []
        except (duckdb.Error, MemoryError) as error:
            raise Refused(str(error)) from None


def brackets(sql):
    """For the place of each opening bracket, those of its own commas and of its end."""
    opened, found = [], {}
    for at, character in enumerate(sql):
        if character in "([{":
            opened.append([at])
        elif character == "," and opened:
            opened[-1].append(at)
        elif character in ")]}":
            start, *commas = opened.pop()
            found[start] = [*commas, at]
    return found


def with_rows_spelled_out(sql):
    """To DuckDB `(1, NULL) IN (SELECT 2, 3)` is unknown, where it is false. It is right about `true IN (SELECT ..)`."""
    ends = brackets(sql)
    for start, (*commas, end) in ends.items():
        test = re.match(r"\)( NOT)? IN (?=\(+SELECT)", sql[end:])
        if test and len(commas) == 1 and sql[start - 1] == "(":
            query, (comma,) = end + test.end(), commas
            both, rest = f"{sql[start + 1 : comma]} = c0 AND {sql[comma + 1 : end]} = c1", ends[query][-1] + 1
            members = f"SELECT {both} FROM {sql[query:rest]}"
            return with_rows_spelled_out(f"{sql[:start]}true{test[1] or ''} IN ({members}){sql[rest:]}")
    return sql


def with_narrow_sums(sql):
    """DuckDB's sum of decimals has 38 digits, and in a set operation it rounds the other side to that sum's places."""
    if (start := sql.find("SUM(")) < 0:
        return sql
    ends, end = brackets(sql), start + len("SUM")
    while part := re.match(r"( FILTER | OVER )?(?=\()", sql[end:]):
        end = ends[end + part.end()][-1] + 1
    return with_narrow_sums(f"{sql[:start]}CAST(sum{sql[start + len('SUM') : end]} AS DECIMAL(30, 9)){sql[end:]}")


def without_semi_joins(sql):
    """PostgreSQL has neither `SEMI JOIN` nor `ANTI JOIN`."""
    if not (join := re.search("(SEMI|ANTI) JOIN (LATERAL )?", sql)):
        return sql
    ends = brackets(sql)
    on = sql.index(" ON ", ends.get(join.end(), [join.end()])[-1])
    start = on + len(" ON ")
    end = ends[start][-1] + 1 if start in ends else start + re.match(r"[\w.]*", sql[start:]).end()
    test = f"{'NOT ' * (join[1] == 'ANTI')}EXISTS (SELECT FROM {sql[join.end() : on]} WHERE {sql[start:end]})"
    return without_semi_joins(f"{sql[: join.start()]}JOIN LATERAL (SELECT WHERE {test}) j{on} ON true{sql[end:]}")


def without_distinct_windows(sql):
    """PostgreSQL has no DISTINCT in a window, so an aggregate of ours takes its place."""
    ends = brackets(sql)
    for call in reversed([*re.finditer(r"count\(DISTINCT ", sql)]):
        if re.match(" OVER| FILTER", sql[ends[call.start() + len("count")][-1] + 1 :]):
            sql = sql[: call.start()] + "count_distinct(".ljust(len(call[0])) + sql[call.end() :]
    return sql


def with_keyed_full_joins(sql):
    """PostgreSQL's FULL JOIN needs an equality of its two sides, so each gets one that always holds."""
    ends = brackets(sql)
    for join in reversed([*re.finditer("FULL JOIN ", sql)]):
        after = ends[join.end()][-1] if join.end() in ends else join.end()
        on = re.compile(r"[^()]*? ON (?=\(+([\w.]+) (?:IS NOT DISTINCT FROM|[<>=]+) ([\w.]+)\))").match(sql, after + 1)
        if on:
            sql = f"{sql[: on.end()]}({on[1]} IS NULL)::int * 0 = ({on[2]} IS NULL)::int * 0 AND {sql[on.end() :]}"
            ends = brackets(sql)
    return sql


def with_tried_casts(sql):
    """The grammar has TRY_CAST only from text to an integer."""
    if (start := sql.find("TRY_CAST(")) < 0:
        return sql
    end = brackets(sql)[start + len("TRY_CAST")][-1]
    value = sql[start + len("TRY_CAST(") : end].removesuffix(" AS INTEGER")
    return with_tried_casts(f"{sql[:start]}try_integer({value}){sql[end + 1 :]}")


def without_merge_by_source(sql):
    """Before version 17 there is no `NOT MATCHED BY SOURCE`. So each such row gets a partner that matches it alone."""
    if not (
        merge := re.fullmatch(
            r"MERGE INTO t USING (.*?\) o) ON (.*?)( WHEN MATCHED.*) WHEN NOT MATCHED BY SOURCE(.*)", sql
        )
    ):
        return sql
    source, on, clauses, lone = merge.groups()
    partners = (
        f"SELECT o.*, t.ctid FROM t LEFT JOIN {source} ON false WHERE NOT EXISTS (SELECT FROM {source} WHERE {on})"
    )
    is_lone = "WHEN MATCHED AND o.place IS NOT NULL"
    return (
        f"MERGE INTO t USING (SELECT o.*, NULL::tid AS place FROM {source} UNION ALL {partners}) o "
        f"ON coalesce(t.ctid = o.place, {on}) {is_lone}{lone} {is_lone} THEN DO NOTHING{clauses}"
    )


RESPELLINGS = (
    with_keyed_full_joins,
    with_tried_casts,
    without_distinct_windows,
    without_merge_by_source,
    without_semi_joins,
)

# What PostgreSQL lacks, in its own SQL.
DEFINITIONS = """
    CREATE FUNCTION different(anycompatiblearray) RETURNS bigint LANGUAGE sql AS 'SELECT count(DISTINCT v) FROM unnest($1) v';
    CREATE AGGREGATE count_distinct(anycompatible) (SFUNC = array_append, STYPE = anycompatiblearray, FINALFUNC = different);
    CREATE FUNCTION try_integer(text) RETURNS integer LANGUAGE plpgsql
        AS 'BEGIN RETURN $1::numeric::integer; EXCEPTION WHEN data_exception OR feature_not_supported THEN RETURN NULL; END';
    CREATE FUNCTION later(anyelement, anyelement) RETURNS anyelement STRICT LANGUAGE sql AS 'SELECT $2';
    CREATE AGGREGATE last_known(anyelement) (SFUNC = later, STYPE = anyelement)
"""

# PostgreSQL's spellings. What it lacks altogether it refuses, and then has no say.
SPELLINGS = [
    (r"STRUCT\(i INTEGER, w VARCHAR\)", "pair"),
    (r"\{'i': (\w+), 'w': ([\w']+)\}", r"ROW(\1, \2)"),
    (r"(?<![\w)\]])\[", "ARRAY["),
    (r"\bINTEGER\[\]", "bigint[]"),
    (r"\bDOUBLE\b", "float8"),
    (r"\bFLOAT\b", "float4"),
    (r"\b(HUGEINT|UBIGINT)\b", "numeric"),
    (r"\b(UINTEGER|USMALLINT)\b", "bigint"),
    (r"\bTINYINT\b", "smallint"),
    (r"\bTIMESTAMP_MS\b", "timestamp"),
    (r"\bBLOB\b", "bytea"),
    (r"\bVARCHAR\b", "text"),
    (r"\bmedian\(", "percentile_cont(0.5) WITHIN GROUP (ORDER BY "),
    (r"'%Y-%m-%d %H:%M:%S.%f'", "'YYYY-MM-DD HH24:MI:SS.US'"),
    (r"\bstrftime\(", "to_char("),
    (r"\blast_value\(((?:(?!last_value).)*?) IGNORE NULLS\)", r"last_known(\1)"),
]


class Postgres:
    """A database of its own, in which text sorts by its bytes."""

    def __init__(self, url):
        self.name, self.server = f"differential_{os.getpid()}", psycopg.connect(url, autocommit=True)
        self.server.execute(
            f"CREATE DATABASE {self.name} TEMPLATE template0 ENCODING 'UTF8' LC_COLLATE 'C' LC_CTYPE 'C.UTF-8'"
        )
        self.wire = psycopg.connect(url, dbname=self.name, autocommit=True)
        self.run("SET TimeZone = 'UTC'; SET jit = off; CREATE TYPE pair AS (i INTEGER, w text)")
        over_wire(self.wire, DEFINITIONS)
        for name, kind in ((name, kind) for name in ("min", "max") for kind in ("boolean", "uuid")):
            pick = f"{'least' if name == 'min' else 'greatest'}($1, $2)"
            self.run(f"CREATE FUNCTION pick_{name}({kind}, {kind}) RETURNS {kind} IMMUTABLE RETURN {pick}")
            self.run(f"CREATE AGGREGATE {name}({kind}) (SFUNC = pick_{name}, STYPE = {kind})")

    def close(self):
        self.wire.close()
        self.server.execute(f"DROP DATABASE {self.name}")

    def run(self, sql):
        for theirs, ours in SPELLINGS:
            sql = re.sub(theirs, ours, sql)
        for respell in RESPELLINGS:
            sql = respell(sql)
        return over_wire(self.wire, sql)
