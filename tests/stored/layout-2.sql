-- What wrote the lake in layout-2/, before `rowlake backup` wrote its backup. Never write either again.

CREATE SCHEMA shop;
CREATE TABLE shop.orders (id BIGINT NOT NULL, region VARCHAR, total DECIMAL(9, 2), placed DATE DEFAULT '2026-01-01')
    PARTITIONED BY (region);
ALTER TABLE shop.orders SET SORTED BY (id DESC), SET TBLPROPERTIES (owner = 'sales', rowlake_bloom_filter_columns = 'id');

-- Snapshots 4 to 7: a file for each region, a delete file for each, and a flushed file with its own history.
INSERT INTO shop.orders (id, region, total)
    SELECT value, CASE WHEN value % 2 = 0 THEN 'north' ELSE 'south/east' END, value * 1.5 FROM range(100);
DELETE FROM shop.orders WHERE id < 30;
INSERT INTO shop.orders VALUES (100, NULL, 1, '2026-02-01'), (101, NULL, 2, '2026-02-02');
UPDATE shop.orders SET total = 3 WHERE id = 101;
CALL create_tag('audited', snapshot_version => 4);
CALL flush_inlined_data();

-- Snapshots 9 to 11: new columns, a producer's inlined row, and an inlined deletion from a file.
BEGIN;
ALTER TABLE shop.orders RENAME total TO amount;
ALTER TABLE shop.orders ADD note VARCHAR DEFAULT 'none';
COMMIT;
BEGIN;
CALL set_producer('checkout', 41);
CALL set_commit_message('checkout', 'one order');
INSERT INTO shop.orders VALUES (102, 'north', 4, '2026-03-01', 'it''s late');
COMMIT;
DELETE FROM shop.orders WHERE id = 50;

BEGIN;
CREATE VIEW shop.regions (region, orders) AS SELECT region, count(*) FROM shop.orders GROUP BY region;
CREATE MACRO shop.taxed(amount, rate := 2) AS amount * rate;
COMMENT ON TABLE shop.orders IS 'what was sold';
CREATE TABLE kinds (
    b BOOLEAN, i TINYINT, u UBIGINT, h HUGEINT, f DOUBLE, d DECIMAL(38, 4), t TIME, ts TIMESTAMP_NS, tz TIMESTAMPTZ,
    span INTERVAL, bytes BLOB, id UUID, doc JSON, list INT[], fields STRUCT(a VARCHAR), pairs MAP(VARCHAR, INT)
) TBLPROPERTIES (rowlake_write_mode = 'copy_on_write', rowlake_time_to_live = '1000 years', rowlake_time_to_live_column = 'tz');
COMMIT;

-- The same row in a file, and inlined.
INSERT INTO kinds VALUES (
    true, -128, 18446744073709551615, 1099511627776, 0.1, '-12345678901234567890.1234', '23:59:59.000001',
    '2026-01-02 03:04:05.000000006', '2026-01-02 03:04:05+01', '1 month 2 days 3 seconds', 'ab'::BLOB,
    '01234567-89ab-cdef-0123-456789abcdef', '{"a":[1]}', [1, NULL], {'a': 'x, y'}, MAP {'k': 1}
);
CALL flush_inlined_data(table_name => 'kinds');
INSERT INTO kinds FROM kinds;
CALL expire_snapshots(versions => [0, 1, 2, 3]);
