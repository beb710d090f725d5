-- What wrote `layout-4/lake`. An upsert with the ordering column `version` then deleted the key 7 at version 5, and
-- `rowlake backup` wrote `layout-4/backup`.
CREATE TABLE people (id BIGINT PRIMARY KEY, version INT) TBLPROPERTIES (rowlake_tombstone_retention = '1000 years');
INSERT INTO people SELECT value, 1 FROM range(40);
PURGE FROM people WHERE id = 3;
