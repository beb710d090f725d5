"""The tables of the differential test: their types, their values, and the expressions over each kind of value."""

TABLES = ("t", "u", "v")

# Each column's kind, and its type in each table. Names repeat and types differ, as they do between real tables.
COLUMNS = {
    "id": ("int", "INTEGER", "BIGINT", "INTEGER"),
    "a": ("int", "INTEGER", "SMALLINT", "BIGINT"),
    "b": ("int", "BIGINT", "HUGEINT", "TINYINT"),
    "n": ("count", "UINTEGER", "UBIGINT", "USMALLINT"),
    "s": ("text", "VARCHAR", "VARCHAR", "VARCHAR"),
    "f": ("real", "DOUBLE", "FLOAT", "DOUBLE"),
    "m": ("decimal", "DECIMAL(9,2)", "DECIMAL(18,3)", "DECIMAL(6,2)"),
    "p": ("bool", "BOOLEAN", "BOOLEAN", "BOOLEAN"),
    "d": ("date", "DATE", "DATE", "DATE"),
    "ts": ("moment", "TIMESTAMP", "TIMESTAMP_MS", "TIMESTAMP"),
    "tz": ("instant", "TIMESTAMPTZ", "TIMESTAMPTZ", "TIMESTAMPTZ"),
    "iv": ("span", "INTERVAL", "INTERVAL", "INTERVAL"),
    "tm": ("time", "TIME", "TIME", "TIME"),
    "g": ("uuid", "UUID", "UUID", "UUID"),
    "y": ("blob", "BLOB", "BLOB", "BLOB"),
    "l": ("list", "INTEGER[]", "BIGINT[]", "INTEGER[]"),
    "r": ("struct", *["STRUCT(i INTEGER, w VARCHAR)"] * 3),
}
KIND_OF = {name: kind for name, (kind, *_) in COLUMNS.items()}
TYPE_OF = {kind: first for kind, first, *_ in COLUMNS.values()} | {"int": "INTEGER"}

# How often each kind is drawn. The last three are seen only through their parts.
KINDS = ["int"] * 10 + ["text", "real", "decimal", "bool"] * 3 + ["date", "moment", "span"] * 2
KINDS += ["instant", "count", "time", "uuid"]
INNER_KINDS = [*KINDS, "blob", "list", "struct"]


def typed(name, *texts):
    return [f"CAST('{text}' AS {name})" for text in texts]


# Floats are sums of powers of two, so that the order of a sum changes nothing.
VALUES = {
    "int": ["0", "1", "2", "3", "-1", "5"],
    "count": typed("UINTEGER", 0, 1, 2, 5),
    "text": ["'a'", "''", "'ab'", "'B'", "'é'", "'1'", "'a b'", "'10'", "'%'", "'a text of more than twelve bytes'"],
    "real": typed("DOUBLE", 0.5, 1, 2, -2.25, 3, 0, "-0.0", 2.5),
    "decimal": ["1.0", "2.5", "-0.75", "3.00", "0.0", "1.15", "0.05"],
    "bool": ["true", "false"],
    "date": [f"DATE '{day}'" for day in ("2026-01-31", "2026-03-08", "2024-02-29", "1969-12-31", "2026-03-09")],
    "moment": typed("TIMESTAMP", "2026-03-08", "2026-03-08 02:30:00", "2026-01-31 23:59:59.5", "1969-12-31 12:00:00"),
    "instant": typed("TIMESTAMPTZ", "2026-03-08 00:00:00+00", "2026-03-08 09:00:00+02", "2026-11-01 05:30:00+00"),
    "span": [f"INTERVAL '{span}'" for span in ("1 day", "24 hours", "36 hours", "1 month", "40 days", "-90 minutes")],
    "time": typed("TIME", "00:00:00", "08:30:00", "23:59:59.5"),
    "uuid": typed("UUID", *(f"{first}0000000-0000-4000-8000-00000000000{first}" for first in "07f")),
    "blob": typed("BLOB", "", "a", "ab"),
    "list": ["[1, 2]", "[1]", "[2, NULL]", "[3, 1, 2]", "CAST([] AS INTEGER[])"],
    "struct": [
        f"CAST({{'i': {i}, 'w': {w}}} AS {TYPE_OF['struct']})" for i, w in ((1, "'a'"), (2, "'a'"), (1, "NULL"))
    ],
}

# Some lakes have these too, by column.
EDGES = {
    ("t", "b"): ["9007199254740993", "-4294967296"],
    ("u", "b"): ["9007199254740992", "9223372036854775808"],
    ("v", "a"): ["2147483648"],
    ("t", "a"): ["2147483647"],
    ("u", "n"): ["18446744073709551615"],
    ("u", "m"): ["12345678901.125"],
    "f": typed("DOUBLE", "NaN", "Infinity", "-Infinity"),
    "d": ["DATE '9999-12-31'", "DATE '0100-01-01'"],
    "ts": typed("TIMESTAMP", "9999-12-31 00:00:00", "1600-02-29 01:00:00"),
    "tz": typed("TIMESTAMPTZ", "9999-12-30 00:00:00+00"),
}

# In a form, <kind> is an expression of that kind, <T> one of the form's own, and <X> one of a kind that is drawn once.
CHOICES = [
    "coalesce(<T>, <T>)",
    "nullif(<T>, <T>)",
    "CASE WHEN <bool> THEN <T> ELSE <T> END",
    "CASE WHEN <bool> THEN <T> WHEN <bool> THEN <T> END",
    "CASE <X> WHEN <X> THEN <T> ELSE <T> END",
    "greatest(<T>, <T>)",
    "least(<T>, <T>)",
]
COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
ZONES = ("America/New_York", "Asia/Kolkata", "UTC")
FORMS = {
    "int": [
        *(f"(<T> {op} <T>)" for op in "+-*"),
        *("(<T> / 2)", "(<T> % 3)", "(- <T>)", "abs(<T>)", "length(<text>)", "CAST(<bool> AS INTEGER)"),
        *("TRY_CAST(<text> AS INTEGER)", "CAST(<decimal> AS BIGINT)", "CAST(<T> AS BIGINT)", "(<date> - <date>)"),
        *(f"CAST(extract({part} FROM <date>) AS INTEGER)" for part in ("year", "month", "dow", "week")),
        *(f"CAST(extract({part} FROM <moment> - <moment>) AS INTEGER)" for part in ("day", "hour")),
        *("CAST(extract(hour FROM <moment>) AS INTEGER)", "(<list>)[1]", "(<struct>).i", "(<T> / nullif(<T>, 0))"),
    ],
    "text": [
        *("(<T> || <T>)", "concat(<T>, <T>)", "upper(<T>)", "substr(<T>, 2)", "replace(<T>, 'a', <T>)", "(<struct>).w"),
        *(f"CAST(<{kind}> AS VARCHAR)" for kind in ("int", "date", "bool", "uuid", "moment", "time")),
        "strftime(<moment>, '%Y-%m-%d %H:%M:%S.%f')",
    ],
    "real": ["(<T> + <T>)", "(<T> - <T>)", "(<T> * 2)", "(<T> / 2)", "abs(<T>)", "(- <T>)", "floor(<T>)"],
    "decimal": [
        *("(<T> + <T>)", "(<T> - <int>)", "(<T> * 3)", "(<T> * 0.5)", "(- <T>)", "abs(<T>)", "round(<T>, 1)"),
        *("floor(<T>)", "ceil(<T>)", "trunc(<T>)", "CAST(<T> AS DECIMAL(18,1))", "(<T> % 2)"),
    ],
    "date": [
        "CAST(<moment> AS DATE)",
        "CAST(<instant> AS DATE)",
        "(<T> + 1)",
        "CAST(date_trunc('month', <T>) AS DATE)",
    ],
    "moment": [
        *("(<T> + <span>)", "(<T> - <span>)", "(<date> + <span>)", "CAST(<date> AS TIMESTAMP)"),
        *(f"date_trunc('{unit}', <T>)" for unit in ("year", "week", "day", "hour")),
        *(f"(<instant> AT TIME ZONE '{zone}')" for zone in ZONES),
    ],
    "instant": ["(<T> + <span>)", *(f"(<moment> AT TIME ZONE '{zone}')" for zone in ZONES)],
    "span": ["(<moment> - <moment>)", "(<T> + <T>)", "(<T> * 2)"],
    "time": ["CAST(<moment> AS TIME)"],
    "list": ["[<int>, <int>]"],
    "bool": [
        *(f"(<X> {op} <X>)" for op in COMPARISONS * 2),
        *("(<T> AND <T>)", "(<T> OR <T>)", "(NOT <T>)") * 4,
        *("(<X> IS NULL)", "(<X> IS NOT NULL)", "(<T> IS NOT TRUE)", "(<X> IN (<X>, <X>))", "(<X> NOT IN (<X>, <X>))"),
        *(
            "(<X> BETWEEN <X> AND <X>)",
            "(<X> NOT BETWEEN <X> AND <X>)",
            "(<text> LIKE 'a%')",
            "(<text> NOT LIKE '%_b')",
        ),
        *("(<int> NOT IN (0, 1, 2, 5, NULL))", "(<int> IN (0, 1, 3, 5))", "(<int> NOT IN (-1, 2, 4, 6))"),
        *("(<real> IN (0, 1, 2.5, 7))", "(<decimal> IN (1, 2.50, 1.15, 7))", "(<real> = 0)", "(<int> < '3')"),
        *(f"(<int> {op} <{kind}>)" for op in "<=" for kind in ("real", "decimal", "count")),
        *(f"(<moment> {op} <{kind}>)" for op in "<=" for kind in ("date", "instant")),
        *("(<date> >= '2026-03-08')", "(<moment> < '2026-03-08 02:30')", "(<span> > '1 day')", "(<real> >= <decimal>)"),
        *(f"(CAST(<moment> AS DATE) {op} DATE '2026-03-08')" for op in ("=", "<=", ">")),
        *(f"(extract(year FROM <{kind}>) {op} 2026)" for op in ("=", "<") for kind in ("date", "moment")),
    ],
}
# The two engines round these in their own ways, so nothing is computed from them.
LAST_FORMS = {
    "real": ["(<T> / 3)", "(<T> * <int>)", "CAST(<decimal> AS DOUBLE)", "power(<int>, 2)"],
    "decimal": ["(<T> / 7)", "(<T> * <T>)", "(<T> / nullif(<T>, 0))"],
}
AGGREGATES = {
    "int": ["count(*)", "count(*)", "count(<X>)", "count(DISTINCT <X>)", "sum(<T>)", "sum(DISTINCT <T>)"],
    "real": ["sum(<T>)"],
    # By their capitals `with_narrow_sums` knows them.
    "decimal": ["SUM(<T>)", "SUM(DISTINCT <T>)"],
    "bool": ["bool_and(<T>)", "bool_or(<T>)"],
}
LAST_AGGREGATES = {"real": ["avg(<T>)", "avg(<int>)", "median(<int>)"], "decimal": ["avg(<T>)"]}
