-- What wrote `layout-3/lake`, followed by `rowlake export iceberg stock`, `rowlake export delta stock`, and then
--   INSERT INTO stock VALUES (1, 5) ON CONFLICT DO UPDATE SET n = excluded.n
-- `layout-3/backup` is the same version's backup of it.
CREATE TABLE stock (id BIGINT PRIMARY KEY, n INT);
INSERT INTO stock SELECT value, 0 FROM range(40);
DELETE FROM stock WHERE id = 37;
INSERT INTO stock VALUES (40, 0);
