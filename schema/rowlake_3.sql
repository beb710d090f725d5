-- From layout 2 to layout 3.

-- The retained versions of each table's export as Iceberg or Delta. A version exists once it has a row here.
CREATE TABLE rowlake_export (
    table_id BIGINT NOT NULL,
    format VARCHAR NOT NULL,
    version BIGINT NOT NULL,
    details VARCHAR NOT NULL,
    PRIMARY KEY (table_id, format, version)
);

-- The data files of those versions, which cleanup keeps.
CREATE TABLE rowlake_export_file (
    table_id BIGINT NOT NULL,
    format VARCHAR NOT NULL,
    data_file_id BIGINT NOT NULL,
    begin_version BIGINT NOT NULL,
    end_version BIGINT,
    file_name VARCHAR NOT NULL,
    details VARCHAR NOT NULL,
    PRIMARY KEY (table_id, format, data_file_id, begin_version)
);
