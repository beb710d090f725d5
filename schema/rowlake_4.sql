-- From layout 3 to layout 4.

-- What each running process reads, and that it may have files to commit. Expiry and cleanup respect a row until it expires.
-- On SQLite it stays empty, and each lease is a locked file.
CREATE TABLE rowlake_lease (
    lease_id BIGINT PRIMARY KEY,
    expires_at_micros BIGINT NOT NULL,
    seen_snapshot BIGINT NOT NULL,
    first_snapshot BIGINT NOT NULL,
    older_snapshots VARCHAR NOT NULL
);

-- The keys that were deleted under an ordering column, each as a hash, with the delete's value in that column.
CREATE TABLE rowlake_tombstone (
    table_id BIGINT NOT NULL,
    key_hash VARCHAR NOT NULL,
    ordering_value VARCHAR NOT NULL,
    snapshot_id BIGINT NOT NULL,
    deleted_at_micros BIGINT NOT NULL,
    PRIMARY KEY (table_id, key_hash)
);

CREATE INDEX rowlake_tombstone_by_snapshot ON rowlake_tombstone (table_id, snapshot_id);
