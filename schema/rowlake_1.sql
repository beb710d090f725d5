-- Layout 1 of what Rowlake adds to a catalog on first opening it for writing. DuckDB ignores all of
-- it, and a lake without it is still a valid lake.

CREATE TABLE rowlake_meta (
    key VARCHAR PRIMARY KEY,
    value VARCHAR NOT NULL
);

-- The last commit of each open lake, written with that commit. After a lost reply it tells whether
-- the commit was applied.
CREATE TABLE rowlake_committer (
    committer_id VARCHAR PRIMARY KEY,
    attempt BIGINT NOT NULL,
    committed_at_micros BIGINT NOT NULL
);

CREATE INDEX IF NOT EXISTS rowlake_table_by_id ON ducklake_table (table_id);
CREATE INDEX IF NOT EXISTS rowlake_column_by_table ON ducklake_column (table_id);
CREATE INDEX IF NOT EXISTS rowlake_data_file_by_table ON ducklake_data_file (table_id, data_file_id);
CREATE INDEX IF NOT EXISTS rowlake_delete_file_by_table ON ducklake_delete_file (table_id, data_file_id);
CREATE INDEX IF NOT EXISTS rowlake_file_stats_by_column ON ducklake_file_column_stats (table_id, column_id, data_file_id);
CREATE INDEX IF NOT EXISTS rowlake_table_stats_by_table ON ducklake_table_stats (table_id);
CREATE INDEX IF NOT EXISTS rowlake_column_stats_by_table ON ducklake_table_column_stats (table_id, column_id);
CREATE INDEX IF NOT EXISTS rowlake_inlined_tables_by_table ON ducklake_inlined_data_tables (table_id);
CREATE INDEX IF NOT EXISTS rowlake_schema_versions_by_table ON ducklake_schema_versions (table_id, schema_version);
CREATE INDEX IF NOT EXISTS rowlake_partition_values_by_file ON ducklake_file_partition_value (table_id, data_file_id);
