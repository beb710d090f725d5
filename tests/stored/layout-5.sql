-- What wrote `layout-5/lake`. Then came 2,100 times `UPDATE counter SET n = n + 1`, a flush, the expiry of snapshots 2 to
-- 2091, `UPDATE counter SET n = -n`, and a `rowlake maintain` that could not write. `rowlake backup` wrote `layout-5/backup`.
CREATE TABLE counter AS SELECT 0 AS n;
CALL create_tag('first');
