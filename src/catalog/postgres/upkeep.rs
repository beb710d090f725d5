//! SQL that keeps the catalog's tables usable in a database that others manage. It runs with the catalog's schema as the search path.

/// Gives the tables that this transaction has created the privileges of the list of inlined tables, so that a role which could
/// read the lake still can. A replica identity lets a publication take them.
pub const ADOPT_NEW_TABLES: &str = "DO $$ DECLARE command text; BEGIN FOR command IN \
    WITH new AS (SELECT c.oid, c.relowner FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_class c ON c.oid = l.relation \
        WHERE l.pid = pg_backend_pid() AND l.mode = 'AccessExclusiveLock' AND c.relkind = 'r') \
    SELECT format('GRANT %s ON %s TO %s', a.privilege_type, new.oid::regclass, \
        CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END) \
    FROM new, pg_catalog.pg_class model, aclexplode(coalesce(model.relacl, acldefault('r', model.relowner))) a \
    WHERE model.oid = to_regclass('ducklake_inlined_data_tables') AND a.grantee <> new.relowner \
    UNION ALL SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', new.oid::regclass) FROM new \
    WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = new.oid AND indisprimary) \
    LOOP EXECUTE command; END LOOP; END $$";

/// In a publication, no row of a table without a replica identity can be updated or deleted. DuckDB's tables have none.
pub const IDENTIFY_PUBLISHED: &str = "DO $$ DECLARE name regclass; BEGIN FOR name IN \
    SELECT c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
    WHERE n.nspname = current_schema() AND c.relname ~ '^(duck|row)lake_' AND c.relkind = 'r' AND c.relreplident = 'd' \
        AND pg_has_role(c.relowner, 'USAGE') AND NOT EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisprimary) \
    LOOP EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', name); END LOOP; END $$";
