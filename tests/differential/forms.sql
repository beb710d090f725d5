-- A query on each line, over the tables of values.py.

-- ASOF joins. The right side has one row for each key and time, so that no tie is left to chance. DuckDB matches
-- a time that is NULL, so those are in tests/sql.
SELECT t.id, x.top FROM t ASOF JOIN (SELECT p, ts, max(id) AS top FROM v WHERE ts IS NOT NULL GROUP BY ALL) x ON t.p = x.p AND t.ts >= x.ts WHERE t.ts IS NOT NULL
SELECT t.id, x.top FROM t ASOF LEFT JOIN (SELECT p, d, max(id) AS top FROM u WHERE d IS NOT NULL GROUP BY ALL) x ON t.p = x.p AND t.d > x.d WHERE t.d IS NOT NULL
SELECT t.id, x.top FROM t ASOF LEFT JOIN (SELECT a, max(id) AS top FROM u WHERE a IS NOT NULL GROUP BY ALL) x ON t.a <= x.a WHERE t.a IS NOT NULL
SELECT t.id, x.top FROM t ASOF JOIN (SELECT s, m, max(id) AS top FROM v WHERE m IS NOT NULL GROUP BY ALL) x ON x.m > t.m AND x.s = t.s WHERE t.m IS NOT NULL
SELECT id, p, tz, top FROM t ASOF LEFT JOIN (SELECT p, tz, max(id) AS top FROM u WHERE tz IS NOT NULL GROUP BY ALL) x USING (p, tz) WHERE t.tz IS NOT NULL

-- Lists as rows.
SELECT id, e FROM t, unnest(t.l) x(e)
SELECT id, e, at_place FROM u LEFT JOIN unnest(l) WITH ORDINALITY x(e, at_place) ON true
SELECT id, key, value FROM t, LATERAL (SELECT unnest(map_keys(MAP {'a': a})) AS key, a AS value)
SELECT t.id, j.key, j.value, j.type = 'NULL' FROM t, json_each(json_object('s', s, 'l', l, 'r', r)) j
SELECT t.id, j.fullkey, j.atom FROM t, json_tree(json_object('l', l, 'r', r)) j

-- PIVOT and UNPIVOT.
PIVOT (SELECT p, s, id FROM t UNION ALL SELECT true, 'a', 1) ON p USING sum(id) GROUP BY s
PIVOT u ON a IN (0, 1, 2) USING count(*) AS n, max(s) AS top GROUP BY p
SELECT * FROM (SELECT p, a, d FROM v) PIVOT (min(d) FOR a IN (1 AS one, 2, 5))
UNPIVOT (SELECT id, a, b FROM t) ON a, b INTO NAME name VALUE amount
SELECT * FROM (SELECT id, a, n FROM v) UNPIVOT INCLUDE NULLS (amount FOR name IN (a, n))

-- Samples whose size is certain.
SELECT count(*) FROM t USING SAMPLE 3
SELECT count(*), count(DISTINCT id) FROM u TABLESAMPLE reservoir(5 ROWS)
SELECT id FROM v USING SAMPLE 100 PERCENT (bernoulli)
SELECT id FROM v TABLESAMPLE bernoulli(0 PERCENT)

-- Aliases, limits and other shorthands.
SELECT id + 1 AS next, next * 2 AS twice FROM t WHERE twice > 10
SELECT p, count(*) AS rows_seen, rows_seen + 1 FROM u GROUP BY p
SELECT id FROM t ORDER BY id OFFSET 1 ROWS FETCH FIRST 3 ROWS ONLY
SELECT id, [e * 2 FOR e IN l IF e > 1], list_reduce(list_append(l, 1), (x, y) -> x + y) FROM t
SELECT id, 2 IN l, a NOT IN [1, 2], id ** 2, s ^@ 'a' FROM v
SELECT to_json(x) FROM (SELECT id, s, l, r, d FROM t) x
SELECT min(COLUMNS('^(id|s|d)$')) FROM u
SELECT range, t.id FROM range(3), t WHERE range = t.a
SELECT id, count(*) OVER (ORDER BY d RANGE BETWEEN INTERVAL 40 DAY PRECEDING AND CURRENT ROW) FROM t
SELECT id, sum(id) OVER (ORDER BY id ROWS BETWEEN 1 + 1 PRECEDING AND CURRENT ROW) FROM t

-- Aggregates in groups, with a filter, and in windows.
SELECT p, arg_max(s, id), arg_min(r, id) FILTER (WHERE a > 0), count_if(a > 1), histogram(a), max(id, 2) FROM t GROUP BY p
SELECT p, first(s ORDER BY id), last(d ORDER BY id), quantile_disc(id, [0.25, 1]), quantile_cont(id, 0.3) FROM u GROUP BY p
SELECT id, arg_max(s, id) OVER w, count_if(p) OVER w, first(a) OVER w, histogram(p) OVER w FROM v WINDOW w AS (ORDER BY id ROWS 2 PRECEDING)
SELECT id, list_min(l), list_count(l), list_bit_or(l), list_aggregate(l, 'sum'), list_unique(l) FROM u

-- JSON and variants.
SELECT id, to_json(r)->>'w', (to_json(r)->'i')::INT, to_json(l)->>'$[#-1]', TRY_CAST(to_json(s) AS INT) FROM t
SELECT id, r::JSON::STRUCT(i BIGINT, w VARCHAR), l::JSON::BIGINT[], (r::VARIANT).w::VARCHAR, (r::VARIANT).i::INT FROM u
SELECT id FROM v WHERE r.i = 1 AND r.w IS NULL
SELECT id, l::VARCHAR, r::VARCHAR, [s, s], {'s': s, 'iv': iv} FROM t

-- Instants, whose days and hours are those of the session's zone.
SELECT id, tz, tz::DATE, tz::TIMESTAMP, hour(tz), dayofweek(tz), strftime(tz, '%Y-%m-%d %H:%M %z') FROM t WHERE year(tz) < 2100
SELECT id, date_trunc('day', tz), date_trunc('month', tz), tz + INTERVAL 1 DAY, tz - INTERVAL 1 MONTH, tz + INTERVAL 24 HOUR FROM u WHERE year(tz) < 2100
SELECT id, ts::TIMESTAMPTZ, d::TIMESTAMPTZ, tz > d, tz = ts FROM v WHERE year(ts) BETWEEN 1969 AND 2100 AND year(d) BETWEEN 1969 AND 2100
SELECT id FROM t WHERE tz::DATE = '2026-03-08'
SELECT id FROM u WHERE tz >= '2026-03-08' AND tz < DATE '2026-03-09'
SELECT id FROM v WHERE date_trunc('day', tz) = '2026-11-01'
SELECT id FROM t WHERE (tz AT TIME ZONE 'Asia/Kolkata')::DATE <= '2026-03-08'
SELECT id, tz AT TIME ZONE if(p, 'Asia/Tokyo', 'America/Denver') FROM t WHERE year(tz) < 2100
SELECT tz::DATE, count(*) FROM u GROUP BY ALL
SELECT id, a % 100 * INTERVAL 1 DAY, INTERVAL (id) HOUR, date_diff('day', d, ts) FROM t
SELECT id, array_to_string([tz], ','), array_to_string([ts, DATE '2026-01-01'], ','), array_to_string([iv, INTERVAL 1 DAY], ','), array_to_string([f, 1], ',') FROM t WHERE year(tz) < 2100

-- JSON stays JSON on its way through other values.
SELECT id, to_json([json_object('e', e) FOR e IN l]), to_json(MAP {'k': to_json(r)}), to_json(list_filter([to_json(r)], lambda e, i: i = 1)) FROM t
SELECT to_json(list_transform(['{"p":1}'::JSON], lambda x: x)), to_json(list_filter(['{"p":1}'::JSON, '2'], lambda x: (x->>'p') IS NULL))
SELECT id, name, to_json([value]) FROM (UNPIVOT (SELECT id, to_json(r) AS j FROM u) ON j)
