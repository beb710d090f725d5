-- From layout 1 to layout 2.

-- Names for snapshots, which expiry keeps.
CREATE TABLE rowlake_tag (
    name VARCHAR PRIMARY KEY,
    snapshot_id BIGINT NOT NULL
);

-- The highest sequence number that each producer has committed.
CREATE TABLE rowlake_producer (
    name VARCHAR PRIMARY KEY,
    position BIGINT NOT NULL
);
