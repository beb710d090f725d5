"""Exports, against pyiceberg, delta-rs and DuckDB's readers of both formats."""

import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from formats import Interop, ask, delta_rs, duckdb_delta, duckdb_iceberg, pyiceberg
from pyiceberg.table import StaticTable
from support import ROWLAKE

TABLE = "CREATE TABLE t (id BIGINT, part VARCHAR, n INT); ALTER TABLE t SET PARTITIONED BY (part)"
FILL = "INSERT INTO t SELECT value, ['a', 'b/ %c', NULL][value % 3 + 1], value % 100 FROM range({}, {})"
TOTALS = "SELECT part, count(*), sum(id), sum(n) FROM t GROUP BY part ORDER BY part NULLS LAST"
VACUUM = "OPTIMIZE t; CALL rewrite_data_files(delete_threshold => 0); VACUUM RETAIN 0 HOURS; \
    CALL cleanup_old_files(cleanup_all => true); CALL delete_orphaned_files(cleanup_all => true)"


class Exports(Interop):
    def test_the_yardstick(self):
        self.sql(f"{TABLE}; {FILL.format(0, 3000)}")
        loaded, updates = self.files(), [f"UPDATE t SET n = -{k} WHERE id = {k * 149};" for k in range(20)]
        self.sql("".join(updates[:10]))
        self.export()
        first = self.sql(TOTALS), self.sql("SELECT max(snapshot_id) FROM snapshots()")[0]
        self.sql("ALTER TABLE t RENAME n TO amount;" + "".join(updates[10:]).replace("SET n", "SET amount"))
        self.assertIn(
            'column "amount" needs a reader that goes by field id', self.rowlake("export", "delta", "t").stderr
        )
        self.rowlake("export", "iceberg", "t")
        (delta,) = map(str, self.folder.glob("lake.sqlite.files.exports/*/delta"))
        renamed = TOTALS.replace("sum(n)", "sum(amount)")
        second = self.sql(renamed)
        self.assertNotEqual(first[0], second)
        self.assertEqual(self.as_ducklake(TOTALS, f"t AT (VERSION => {first[1]})"), first[0])
        self.assertEqual(self.as_ducklake(renamed), second)

        table = self.serve_catalog().load_table("main.t")
        for number, query, expected in [(0, TOTALS, first[0]), (1, renamed, second)]:
            self.assertEqual(ask(table.scan(snapshot_id=number + 1).to_arrow(), query), expected)
            self.assertEqual(ask(duckdb_iceberg(table.metadata_location, number + 1), query), expected)
            self.assertEqual(ask(delta_rs(delta, number), query), expected)
        self.assertLessEqual(loaded.items(), self.files().items())
        self.assertLessEqual(set(map(str, loaded)), {task.file.file_path for task in table.scan().plan_files()})

    def test_columns_that_are_dropped_added_and_widened(self):
        self.sql(f"{TABLE}; ALTER TABLE t ADD gone FLOAT; ALTER TABLE t ADD f FLOAT")
        self.sql("INSERT INTO t SELECT value, 'a', value, 1, 0.5 FROM range(50)")
        self.export()
        self.sql("""ALTER TABLE t DROP gone; ALTER TABLE t ADD gone BIGINT; ALTER TABLE t ALTER n TYPE BIGINT;
            ALTER TABLE t ALTER f TYPE DOUBLE; INSERT INTO t VALUES (50, 'b', 5000000000, 0.25, 7)""")
        exports, query = self.export(), "SELECT part, count(*), sum(n), sum(f), sum(gone) FROM t GROUP BY 1 ORDER BY 1"
        self.agree(exports, query, ["a,50,1225,25.0,", "b,1,5000000000,0.25,7"], without=[duckdb_delta])
        self.agree(exports, "SELECT sum(gone) FROM t", ["50.0"], number=0)
        for where in ("n > 40", "f > 0.3", "gone IS NULL"):
            self.agree(exports, query, where=where, without=[duckdb_delta])

    def test_a_float_is_found_after_its_widening(self):
        self.sql("CREATE TABLE t (id INT, f FLOAT); INSERT INTO t VALUES (1, 0.1)")
        self.export()
        self.sql("ALTER TABLE t ALTER f TYPE DOUBLE")
        self.agree(self.export(), "SELECT id FROM t", ["1"], where="f = 0.10000000149011612")

    def test_an_added_file_without_field_ids(self):
        add = f"CALL add_data_files('t', '{self.folder}/added.parquet', ignore_extra_columns => true)"
        pq.write_table(pa.table({"id": [1], "n": [9], "z": [5]}), self.folder / "added.parquet")
        self.sql(f"CREATE TABLE t (id BIGINT, n BIGINT, z BIGINT); {add}")
        self.export()
        self.sql(f"DELETE FROM t; VACUUM RETAIN 0 HOURS; {add}")
        self.agree(self.export(), "FROM t", ["1,9,5"])
        self.sql("ALTER TABLE t DROP n; ALTER TABLE t ADD n BIGINT")
        exports = self.export()
        self.agree(exports, "FROM t", ["1,5,"])
        self.agree(exports, "FROM t", ["1,9,5"], number=0)
        self.rowlake("export", "iceberg", "t", "--drop")
        self.refused('the unused field "n"', "export", "iceberg", "t")

    def test_each_type_and_its_statistics(self):
        values = {
            "BOOLEAN": ("false", "true"),
            "TINYINT": ("-128", "127"),
            "USMALLINT": ("0", "65535"),
            "DOUBLE": ("-1.5", "2.5"),
            "DECIMAL(30, 3)": ("-1.500", "2.001"),
            "DATE": ("'1969-12-31'", "'2026-01-02'"),
            "TIMESTAMP": ("'1969-12-31T23:59:59.000001'", "'2026-01-02T03:04:05.678901'"),
            "TIMESTAMP_MS": ("'2020-01-01T00:00:00.001'", "'2026-01-02T03:04:05.678'"),
            "TIMESTAMPTZ": ("'2020-01-01T00:00:00+00:00'", "'2026-01-02T03:04:05.678901+00:00'"),
            "VARCHAR": ("'a'", f"'{'é' * 300}'"),
            "BLOB": ("'a'", "'b'"),
            "INT[]": ("[1, NULL]", "[]"),
            "STRUCT(a INT, b VARCHAR[])": ("{'a': 1, 'b': ['x']}", "NULL"),
            "MAP(VARCHAR, INT)": ("MAP {'k': 1}", "NULL"),
        }
        columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(values))
        self.sql(f"CREATE TABLE t (id INT, {columns})")
        for row in (0, 1):
            self.sql(f"INSERT INTO t VALUES ({row}, {', '.join(both[row] for both in values.values())}); CHECKPOINT")
            self.sql("CALL set_option('auto_compact', false)")
        exports, every = self.export(), "FROM t ORDER BY id"
        self.agree(exports, every, self.as_ducklake(every))
        table = StaticTable.from_metadata(exports["iceberg"])
        for number, both in enumerate([*values.values()][1:10], 1):
            for row, value in enumerate(both):
                self.agree(exports, "SELECT id FROM t", [str(row)], where=f"c{number} = {value}")
                self.assertEqual(len([*table.scan(f"c{number} = {value}").plan_files()]), 1, value)

    def test_partitions_carry_over_or_are_left_out(self):
        self.sql("CREATE TABLE t (id BIGINT, part VARCHAR, n INT, seen TIMESTAMP)")
        fill = "INSERT INTO t SELECT value, 'p' || value % 2, value % 3, \
            TIMESTAMP '1969-12-30' + (value * 19 || ' hours')::INTERVAL FROM range(8)"
        for keys, theirs, delta in [
            ("n, year(seen), month(seen), day(seen)", ["identity", "day"], ["n"]),
            ("bucket(4, id), month(seen), part", ["bucket[4]", "identity"], ["part"]),
            ("year(seen), month(seen), day(seen), hour(seen), bucket(3, part)", ["hour", "bucket[3]"], []),
            ("year(seen), month(seen), hour(seen)", ["month"], []),
            ("seen", ["identity"], ["seen"]),
        ]:
            self.sql(f"ALTER TABLE t SET PARTITIONED BY ({keys}); {fill}")
            self.agree(self.export(), TOTALS)
            self.sql(f"TRUNCATE t; {fill}; DELETE FROM t WHERE id = 7")
            exports = self.export()
            spec = StaticTable.from_metadata(exports["iceberg"]).spec()
            self.assertEqual([str(field.transform) for field in spec.fields], theirs)
            self.assertEqual(deltalake.DeltaTable(exports["delta"]).metadata().partition_columns, delta)
            for where in (
                "id = 5",
                "part = 'p1'",
                "n = 2",
                "seen > '1970-01-02T00:00:00'",
            ):
                self.agree(exports, TOTALS, where=where)
            # DuckDB looks for a time before 1970 in the wrong partition, in pyiceberg's tables too.
            self.agree(exports, TOTALS, where="seen = '1969-12-31T14:00:00'", without=[duckdb_iceberg])

    def test_cleanup_keeps_what_retained_versions_need(self):
        self.sql(f"{TABLE}; CALL set_option('rowlake_export_versions', 3)")
        totals = []
        for number in range(20):
            self.sql(f"{FILL.format(number * 30, number * 30 + 30)}; DELETE FROM t WHERE id % 29 = {number}")
            exports = self.export()
            totals.append(self.sql(TOTALS))
            self.sql(VACUUM)
        for number in (17, 18, 19):
            self.agree(exports, TOTALS, totals[number], number)
        self.assertEqual(len(StaticTable.from_metadata(exports["iceberg"]).snapshots()), 3)
        self.assertEqual(len([*Path(exports["iceberg"]).parent.glob("*.json")]), 3)
        self.assertEqual(min(os.listdir(f"{exports['delta']}/_delta_log")), f"{16:020}.checkpoint.parquet")

        kept = len(self.files())
        for format in exports:
            self.rowlake("export", format, "t", "--drop")
        self.sql(VACUUM)
        (needed,) = map(int, self.sql("SELECT count(data_file) + count(delete_file) FROM list_files('t')"))
        self.assertEqual((len(self.files()), self.files("lake.sqlite.files.exports")), (needed, {}))
        self.assertGreater(kept, needed)

    def test_an_export_writes_only_what_changed(self):
        self.sql(f"{TABLE}; INSERT INTO t SELECT value, (value / 20)::VARCHAR, 1 FROM range(12000)")
        self.sql("DELETE FROM t WHERE id = 11999")
        self.export()
        before = self.files("lake.sqlite.files.exports")
        self.sql("DELETE FROM t WHERE id = 0")
        exports = self.export()
        new = [file for file in self.files("lake.sqlite.files.exports") if file not in before]
        kinds = sorted(file.suffix for file in new)
        self.assertEqual(kinds, [".avro", ".avro", ".avro", ".bin", ".json", ".json", ".parquet"])
        commit = Path(f"{exports['delta']}/_delta_log/{1:020}.json").read_text().splitlines()
        self.assertEqual([[*json.loads(line)] for line in commit], [["commitInfo"], ["remove"], ["add"]])
        self.agree(exports, "SELECT count(*), sum(id) FROM t", without=[pyiceberg])

    def test_an_export_that_was_cut_short_or_lost_is_made_good(self):
        self.sql(f"{TABLE}; {FILL.format(0, 60)}")
        first, delta = self.sql(TOTALS), Path(self.export()["delta"])
        (delta / "_staged").mkdir(exist_ok=True)
        (delta / f"_delta_log/{0:020}.json").rename(delta / "_staged/0.json")
        self.sql("DELETE FROM t WHERE id < 9")
        self.agree(self.export(), TOTALS, first, number=0)
        shutil.rmtree(self.folder / "lake.sqlite.files.exports")
        self.agree(self.export(), TOTALS, number=0)

        # A copy of the lake leaves the original's export alone.
        original = self.files("lake.sqlite.files.exports")
        shutil.copytree(self.folder / "lake.sqlite.files", self.folder / "copy/lake.sqlite.files")
        shutil.copy(self.folder / "lake.sqlite", self.folder / "copy")
        self.lake = ("--lake", "copy/lake.sqlite")
        self.sql("DELETE FROM t WHERE id < 20")
        self.agree(self.export(), TOTALS)
        self.assertEqual(self.files("lake.sqlite.files.exports"), original)

    def test_exports_beside_writers_and_each_other_are_each_one_snapshot(self):
        self.sql(f"{TABLE}; {FILL.format(0, 90)}; CALL set_option('rowlake_export_versions', 100000)")
        moves = "".join(f"UPDATE t SET n = n + 1 WHERE id IN ({k % 90}, {(k * 7 + 1) % 90});" for k in range(30))
        writer = subprocess.Popen([ROWLAKE, "sql", moves], cwd=self.folder, stderr=subprocess.DEVNULL)
        notes = []
        while writer.poll() is None or not notes:
            both = [[ROWLAKE, "export", "delta", "t"]] * 2
            running = [subprocess.Popen(words, cwd=self.folder, stdout=-1, stderr=-1, text=True) for words in both]
            notes += [process.communicate() for process in running]
        self.assertEqual(writer.returncode, 0)
        for location, note in notes:
            _, _, snapshot, _, _, version = note.split()
            expected = self.sql(TOTALS.replace("FROM t", f"FROM t AT (VERSION => {snapshot})"))
            self.assertEqual(ask(delta_rs(location.strip(), int(version)), TOTALS), expected)

    def test_the_scheduler_exports_a_table_that_opts_in_when_it_has_changed(self):
        self.sql(f"{TABLE}; {FILL.format(0, 9)}; CREATE TABLE other AS SELECT 1 AS id")
        self.sql("CALL set_option('rowlake_export', 'both', table_name => 't')")
        said = self.rowlake("maintain").stderr.splitlines()
        exports = dict(
            zip(("iceberg", "delta"), [line.split()[-1] for line in said if "exported" in line], strict=True)
        )
        self.agree(exports, TOTALS)
        self.assertNotIn("exported", self.rowlake("maintain").stderr)
        self.sql("DROP TABLE t; INSERT INTO other VALUES (2); VACUUM RETAIN 0 HOURS")
        self.rowlake("maintain")
        self.assertEqual(self.files("lake.sqlite.files.exports"), {})

    def test_what_cannot_be_expressed_is_refused_by_name(self):
        self.sql("""CREATE TABLE spans (s STRUCT(span INTERVAL)); CREATE TABLE times AS SELECT TIME '01:02:03' AS tm;
            CREATE TABLE t AS SELECT 1::INT AS n; CHECKPOINT; ALTER TABLE t ADD d INT DEFAULT 5""")
        for format in ("iceberg", "delta"):
            self.refused("cannot express type INTERVAL", "export", format, "spans")
            self.refused('column "d"', "export", format, "t")
        self.refused("Delta cannot express type TIME", "export", "delta", "times")
        self.sql("ALTER TABLE t DROP d; ALTER TABLE t ALTER n TYPE DOUBLE")
        self.refused("holds DOUBLE as INTEGER; INSERT OVERWRITE main.t FROM main.t", "export", "iceberg", "t")
        self.assertEqual(self.files("lake.sqlite.files.exports"), {})
        self.sql("INSERT OVERWRITE main.t FROM main.t")
        self.agree(self.export(), "FROM t")
        self.lake = ("--lake", "secret.sqlite", "--encrypted")
        self.sql("CREATE TABLE t (id INT)")
        self.refused("encrypted", "export", "delta", "t")

    def test_a_damaged_file_is_not_exported(self):
        self.sql("CREATE TABLE t AS FROM range(20); INSERT INTO t FROM range(20)")
        one, other = sorted((self.folder / "lake.sqlite.files").rglob("*.parquet"))
        other.write_bytes(one.read_bytes())
        self.refused("holds what was written as", "export", "delta", "t")

    def test_on_postgres_and_s3(self):
        name, url = f"test_{uuid.uuid4().hex}", os.environ["ROWLAKE_TEST_POSTGRES"]
        catalog = f"{url}{'&' if '?' in url else '?'}schema={name}"
        self.lake = ("--lake", catalog, "--data-path", f"{os.environ['ROWLAKE_TEST_S3']}/{name}/lake")
        self.sql(f"{TABLE}; {FILL.format(0, 90)}; CALL set_option('rowlake_export_versions', 2)")
        for number in range(3):
            self.sql(f"UPDATE t SET n = -1 WHERE id % 20 = {number}")
            exports = self.export()
            expected = self.agree(exports, TOTALS, without=[duckdb_delta, duckdb_iceberg])
            self.sql(VACUUM)
        self.agree(exports, TOTALS, expected, without=[duckdb_delta, duckdb_iceberg])
