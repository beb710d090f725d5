-- From layout 4 to layout 5.

-- Which process's scheduler works, until its lease expires. On SQLite it stays empty, and the lease is a locked file.
CREATE TABLE rowlake_lead (
    job VARCHAR PRIMARY KEY,
    holder VARCHAR NOT NULL,
    expires_at_micros BIGINT NOT NULL
);

-- How each job of maintenance last ended, and since when it has ended so. The error is NULL after a success.
CREATE TABLE rowlake_job (
    name VARCHAR PRIMARY KEY,
    since_micros BIGINT NOT NULL,
    error VARCHAR
);

-- For each full block of snapshot ids, the latest date and the ids of the tables that were touched. A search of
-- history reads only the blocks that may matter. The rows can be made again from the snapshots.
CREATE TABLE rowlake_history (
    block BIGINT PRIMARY KEY,
    latest_micros BIGINT NOT NULL,
    table_ids VARCHAR NOT NULL
);

CREATE INDEX IF NOT EXISTS rowlake_ended_data_files ON ducklake_data_file (table_id, end_snapshot) WHERE end_snapshot IS NOT NULL;
