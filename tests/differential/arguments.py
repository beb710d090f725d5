"""The values that functions are called with, by a parameter's type or by its name. NULL joins each list."""

from values import typed

TEXTS = ["''", "'a'", "'Hello, World'", "'a,b,,c'", "'héllo wörld 😀'", "'a text of more than twelve bytes'", "' a.b%'"]
DOCUMENTS = [
    '{"a": 1, "b": {"c": [1, 2.5, "x", null]}, "d": null}',
    '{"a": "text with \\"quotes\\" and \\u00e9", "b": [], "a b": true}',
    '[{"a": -1}, {"a": [18446744073709551615]}, 3]',
    *("{}", "[]", "null", '"a"', "1.5", "false"),
]
LISTS = ["[3, 1, 2]", "[2, NULL, 2, 5, 9]", "[]", "[NULL]", "[7]"]
DATES = ["2026-03-08", "2024-02-29", "2026-01-31", "1969-12-31", "2021-01-03", "0100-06-01", "9999-12-01"]
MOMENTS = [
    "2026-03-08 02:30:00",
    "2024-02-29 23:59:59.999999",
    "2026-01-31",
    "1969-12-31 12:00:00.5",
    "2026-11-01 01:30:00",
]
INSTANTS = [
    "2026-03-08 06:59:00",
    "2026-03-08 07:00:00",
    "2026-11-01 05:30:00",
    "2026-11-01 06:30:00",
    "1969-12-31 23:00:00.25",
]
PARTS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond", "decade"]


def quoted(*texts):
    return [f"'{text}'" for text in texts]


def numbers(*values):
    return [*map(str, values)]


# Each type's values. They are cast to it.
TYPES = {
    "VARCHAR": TEXTS,
    "JSON": quoted(*DOCUMENTS),
    "VARIANT": [f"'{document}'::JSON" for document in DOCUMENTS[:2]] + ["1::INT", "'a'", "true", "DATE '2026-03-08'"],
    "BIGINT": numbers(0, 1, 2, -1, 7, 255, -1234567, 4000000000),
    "INTEGER": numbers(0, 1, -3, 12, 2147483647),
    "DOUBLE": quoted(0, "-0.0", 0.5, 2.5, -3.5, 7, 1234.5678, "1e20", "nan", "inf"),
    "DECIMAL(9,2)": numbers(0, 1.25, -2.5, 100),
    "BOOLEAN": ["true", "false"],
    "BLOB": quoted("", "a", "ab\\x00c"),
    "DATE": quoted(*DATES),
    "TIME": quoted("00:00:00", "08:30:15", "23:59:59.5"),
    "TIMESTAMP": quoted(*MOMENTS),
    "TIMESTAMPTZ": quoted(*(f"{instant}+00" for instant in INSTANTS)),
    "INTERVAL": quoted("1 day", "90 minutes", "1 month", "14 months 3 days", "-1.5 seconds"),
    "BIGINT[]": LISTS,
    "VARCHAR[]": ["['b', 'a', 'b']", "['', NULL]", "[]"],
    "DOUBLE[]": ["[1, 2, 3]", "[0.5, -1, 4]"],
    "BOOLEAN[]": ["[true, false, true]", "[false]", "[]"],
    "MAP(VARCHAR, BIGINT)": ["MAP {'a': 1, 'b': NULL}", "MAP {'c': 2, 'a': 7}", "MAP {}"],
    "STRUCT(i BIGINT, w VARCHAR)": ["{'i': 1, 'w': 'a'}", "{'i': NULL, 'w': ''}"],
}

# The types that are tried for a kind of parameter.
KINDS = {
    "ANY": ["BIGINT", "VARCHAR", "DOUBLE", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL", "TIME", "BIGINT[]", "JSON"],
    "NUMBER": ["BIGINT", "DOUBLE"],
    "INTEGRAL": ["BIGINT", "INTEGER"],
    "MOMENT": ["DATE", "TIMESTAMP", "TIMESTAMPTZ"],
    "TEMPORAL": ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIME", "INTERVAL"],
    "FRACTION": ["DOUBLE"],
    "SCALAR": ["BIGINT", "DOUBLE", "VARCHAR", "BOOLEAN"],
    "PATH": ["VARCHAR", "BIGINT"],
    "PATHS": ["VARCHAR[]"],
    "LIST": ["BIGINT[]", "VARCHAR[]"],
    "MAP": ["MAP(VARCHAR, BIGINT)"],
    "STRUCT": ["STRUCT(i BIGINT, w VARCHAR)"],
}

PATTERNS = quoted("l+", "(\\w)(o)?", "^a", "", "[,.]", "(a)|(b)", "W.*D")
TIME_PATTERNS = quoted("%Y-%m-%d", "%d/%m/%y %I:%M %p", "%b %-d, %Y %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S%z", "%Y %j")
TIME_TEXTS = ["2026-03-08", "08/03/26 02:30 PM", "Feb 9, 2024 23:59:59.25", "2026-03-08T02:30:00+05:30", "2024 366"]

# Values that make sense, by a parameter's name, or by a function's and a parameter's. They are used as they are.
NAMED = {
    "path VARCHAR": quoted("$", "a", "$.a", "$.b.c[1]", "$.b.c[#-1]", "$[1].a[0]", '$."a b"', "/b/c/2", "$.d", "$.no"),
    "path BIGINT": numbers(0, 1, -1, 9),
    "path VARCHAR[]": ["['$.a', '$.no', '$.d']", "'$[*].a'", "'$.b.*'", "'$.b.c[*]'"],
    "member VARCHAR": quoted("a", "b", "no"),
    "member BIGINT": numbers(1, 2),
    "json_contains.part": quoted("1", '{"a": 1}', '"x"', "[2.5, 1]", "{}", "null"),
    "json_valid.text": quoted(*DOCUMENTS[:3], "", "{", "[1] x", "a", '{"a" 1}', " 1 "),
    "structure": quoted('{"a": "INT", "b": {"c": ["VARCHAR"]}}', '[{"a": "DOUBLE"}]', '"VARCHAR"', '{"b": "JSON"}'),
    "part": quoted(*PARTS),
    "zone": quoted("America/New_York", "Asia/Kolkata", "UTC"),
    "year": numbers(2026, 1969),
    "month": numbers(1, 3, 11),
    "day": numbers(1, 8, 31),
    "hour": numbers(0, 2, 23),
    "minute": numbers(0, 30),
    "seconds": ["0.0", "59.5", "1.25"],
    "width INTERVAL": typed("INTERVAL", "15 minutes", "2 hours", "1 day", "7 days", "1 month", "3 months"),
    "shift": typed("INTERVAL", "1 day", "-2 days"),
    "width BIGINT": numbers(0, 6),
    "radix": numbers(2, 16, 36),
    "places": numbers(0, 1, -1),
    "count DOUBLE": numbers(0, 1, -3, 40),
    "count BIGINT": numbers(1, 2, 5),
    "make_date.days": numbers(0, -1, 20000),
    "dimension": numbers(1),
    "size": numbers(0, 2, 6),
    "index": numbers(0, 1, 3, -1, 40),
    "first BIGINT": numbers(0, 1, 4, -3, 6),
    "last": numbers(0, 2, -1, 40),
    "positions": ["[1]", "[2, 1, 9, 2]"],
    "separator": quoted(",", "", "l"),
    "pattern": PATTERNS,
    "regexp_extract.number": numbers(0, 1, 2),
    "regexp_extract_all.number": numbers(0, 1),
    "flags": quoted("", "i", "s"),
    "names": ["['x']", "['x', 'y']"],
    "escape": quoted("$"),
    **{f"{no}{name}_escape.pattern": quoted("%$%", "h%", "_") for no in ("", "not_") for name in ("like", "ilike")},
    "printf.pattern": quoted("%s", "%d", "%5d|", "%-8s|", "%05d", "%.2f", "%x", "%e", "%g", "%+d%%", "%,d", "none"),
    "format.pattern": quoted(
        "{}", "{:5}|", "{:<6}|", "{:^7}|", "{:05d}", "{:.2f}", "{:x}", "{:,}", "{0} {{}} {0}", "none"
    ),
    "strftime.pattern": [*TIME_PATTERNS, *quoted("%A %B %U %V %G %u %w %g")],
    **{f"{prefix}strptime.text": quoted(*TIME_TEXTS, "2026-02-30", "") for prefix in ("", "try_")},
    **{f"{prefix}strptime.pattern": TIME_PATTERNS for prefix in ("", "try_")},
    "patterns": [f"[{', '.join(TIME_PATTERNS[:3])}]"],
    "unhex.text": quoted("", "61", "0aFf", "abc"),
    "from_base64.text": quoted("", "YQ==", "YWIAYw=="),
    "url_decode.text": quoted("", "a%20b+c", "%C3%A9", "100%"),
    "hamming.first": quoted("abc", "abd"),
    "hamming.second": quoted("abc", "xbz"),
    "nulls": quoted("NULLS FIRST", "NULLS LAST"),
    "name": quoted("sum", "min", "count", "string_agg"),
    "more": quoted("|"),
    "fraction": numbers(0, 0.25, 0.5, 0.9, 1),
    "fractions": ["[0.1, 0.5, 1]"],
    "entries": ["[{'k': 'a', 'v': 1}, {'k': 'b', 'v': NULL}]", "[(1, 2)]"],
    "field": ["'i'", "'W'"],
    "test": ["true", "false"],
    "element": ["2", "'b'", "4"],
    **{
        f"{name}.key": quoted("a", "b", "no")
        for name in ("contains", "map_contains", "map_contains_entry", "map_extract_value")
    },
    **{f"{name}.value": numbers(1, 7) for name in ("map_contains_value", "map_contains_entry")},
    "struct_extract.value": ["{'i': 1, 'w': 'a'}"],
}

# Parameters that take only a constant.
CONSTANTS = {
    "structure",
    "name",
    "more",
    "fraction",
    "fractions",
    "names",
    "escape",
    "field",
    "member",
    "nulls",
    "patterns",
}
CONSTANTS |= {"path VARCHAR[]", "strftime.pattern", "strptime.pattern", "try_strptime.pattern"}

# Calls that cannot be made from a declaration. A function that is not here is called with the values above.
CALLS = {
    "struct_pack": ["struct_pack(a := 1, b := NULL::INT, c := [''])"],
    "struct_insert": ["struct_insert({'a': 1}, b := 'x', c := NULL::INT)"],
    "struct_update": ["struct_update({'a': 1, 'b': 2}, a := 'x', c := 3)"],
    "struct_concat": ["struct_concat({'a': 1}, {'b': NULL::INT})"],
    "json_object": ["json_object()", "json_object('a', 1, 'b', NULL, '', [1.5], 'j', '{\"x\": 1}'::JSON, 't', '\"')"],
    "list_value": ["list_value(1, NULL)", "list_pack('a')"],
    "apply": [f"{name}([1, NULL, 3], x -> x + 1)" for name in ("apply", "list_apply", "array_apply")],
    "filter": ["filter([1, NULL, 3], x -> x > 1)", "filter([]::INT[], x -> x > 1)"],
    "list_reduce": [
        *(
            f"list_reduce({items}::BIGINT[], (a, b) -> a * 10 + b)"
            for items in ("[1, 2, 3]", "[7]", "[1, NULL]", "NULL")
        ),
        *(f"list_reduce({items}::BIGINT[], (a, b) -> a - b, 100::BIGINT)" for items in ("[1, 2]", "[]", "NULL")),
        "list_reduce(['a', 'b', 'c'], (a, b) -> b || a)",
    ],
    "map_concat": ["map_concat(MAP {'a': 1, 'b': 2}, MAP {'a': 3}, MAP {'c': NULL::INT})"],
    **{
        f"list_bool_{op}": [f"list_bool_{op}({items}::BOOLEAN[])" for items in ("[true, false]", "[NULL]", "[]")]
        for op in ("and", "or")
    },
    "mod": [f"mod({pair})" for pair in ("7, 2", "-7, 2", "7.5, 2", "NULL::INT, 2", "7e0, -2.5e0")],
    "list": ["list(1)"],
    "count_star": ["count_star()"],
    "fsum": ["fsum(1.5::DOUBLE)"],
    "variance": ["variance(1)"],
    "rank_dense": ["rank_dense() OVER ()"],
    "first": ["first(1)", "first(NULL::INT)"],
    "last": ["last('a')"],
    "ago": ["ago(INTERVAL 1 HOUR) = now() - INTERVAL 1 HOUR"],
    "get_current_timestamp": ["get_current_timestamp() = now()"],
    "current_localtimestamp": ["abs(epoch(current_localtimestamp() - now()::TIMESTAMP)) < 1"],
    "current_localtime": ["typeof(current_localtime())"],
    "gen_random_uuid": ["typeof(gen_random_uuid())"],
    "error": ["CASE WHEN 1 > 2 THEN error('no') ELSE 1 END"],
    "if": [f"if({test}, 1, NULL)" for test in ("true", "false", "NULL")]
    + ["if(1 > 2, 'a', 'b')", "if(true, 1.5, 2.5)"],
    "date_add": ["date_add(DATE '2026-01-31', INTERVAL 1 MONTH)", "date_add(DATE '2026-01-31', 1)"],
    "current_setting": ["current_setting('TimeZone')"],
    "getvariable": ["getvariable('unset')"],
    "current_schema": ["current_schema()"],
}

# DuckDB has no answer to compare with. The scripts in tests/sql have these.
NOT_IN_DUCKDB = {"window_funnel", "retention", "unnest_outer", "current_database", "nextval", "currval"}
