"""Where a function's answer is not DuckDB's on purpose. docs/functions.md gives each point to users."""

import re

# A pattern for the query, one for Rowlake's answer or error, and the reason.
POINTS = [
    (r"json.*'(nan|inf)'", r"NaN|Infinity", "JSON has no such numbers, so they become strings"),
    (r"variant_extract", r"^\[\['[{\[]", "a variant's object or array is spelled as JSON"),
    (r"variant_typeof", r"OBJECT", "a variant keeps its keys sorted"),
    (r"\b(list_)?mode\(|approx_top_k", r"^\[", "of equally frequent values the least comes first"),
    (r"approx_(quantile|count_distinct)|reservoir_quantile", r"^\[", "an estimate"),
    (r"(histogram|mode|entropy|approx_top_k)\(.*INTERVAL", "not supported", "equal intervals have several spellings"),
    (r"split.*NULL", r"None|no rows", "a NULL separator gives NULL"),
    (r"round_?(even|bankers).*'(nan|inf)'", r"nan|inf", "DuckDB rounds these to 0"),
    (r"quantile_cont.*'(0100|9999)-", r"\.\d{6}", "a double holds no microseconds this far from 1970"),
    (r"regexp.*héllo.*\\w", r"^\[", "a class of characters goes by Unicode, as in PostgreSQL"),
    (r"make_timestamptz.*, 11, 31", "is not a date", "DuckDB goes on into the next month"),
    (r"format.*'(nan|inf)'", r" (nan|inf)", "these are aligned as other numbers are"),
    (r"quantile.*JSON", r"^\[", "JSON is ordered as text, and becomes text"),
    (r"histogram.*TIMESTAMPTZ", r"\+00'=", "an instant that is a map's key is spelled in UTC"),
    (r"histogram.*'(nan|-0.0)'", r"^\[", "DuckDB loses NaN, and shows either zero"),
    (r"merge_patch.*null", r"^\[", "DuckDB keeps a patch's nulls where the target is no object, unlike the RFC"),
    # DuckDB gives NULL without looking at the types.
    (r"NULL::", r"has no part|is not a value of type", "a mistake in the call"),
]


def is_known_difference(sql, got):
    return any(re.search(query, sql) and re.search(answer, got) for query, answer, _ in POINTS)
