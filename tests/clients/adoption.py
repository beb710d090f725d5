"""Adopting the tables of pyiceberg, delta-rs and DuckDB's Iceberg writer."""

import datetime
import json
import pathlib
import shutil
import struct
import uuid
import zlib

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from formats import Interop, ask, delta_rs, duckdb_delta
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
)
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

TOTALS = "SELECT part, count(*), sum(id), sum(n) FROM t GROUP BY part ORDER BY part NULLS LAST"
CHURN = "UPDATE t SET n = n + 1 WHERE id % 7 = 0; OPTIMIZE t; CALL rewrite_data_files(delete_threshold => 0); \
    VACUUM RETAIN 0 HOURS; CALL cleanup_old_files(cleanup_all => true); CALL delete_orphaned_files(cleanup_all => true)"


def rows(first, end, parts=("a", "b/ %c", None)):
    ids = range(first, end)
    seen = [datetime.datetime.fromisoformat("2026-01-30") + datetime.timedelta(days=n % 4) for n in ids]
    numbers = pa.array([n % 10 for n in ids], pa.int32())
    return pa.table({"id": ids, "part": [parts[n % len(parts)] for n in ids], "n": numbers, "seen": seen})


def vector(positions):
    """Delta's file of one deletion vector: a roaring bitmap with a single array of positions."""
    bitmap = struct.pack(f"<QIIIHHI{len(positions)}H", 1, 0, 12346, 1, 0, len(positions) - 1, 16, *positions)
    body = struct.pack("<I", 1681511377) + bitmap
    return b"\1" + struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


class Adoption(Interop):
    def adopt(self, format, location, expected, is_plain=True, shares=False):
        """The table has the source's totals, is an ordinary one, and leaves the source as it was."""
        flags = ["--share-files"] if shares else []
        source, note = self.files("source"), self.rowlake("adopt", format, location, "t", *flags).stderr
        self.assertEqual(self.sql(TOTALS), expected)
        self.assertEqual(
            [file for file in self.files() if file.suffix == ".parquet" and "delete" not in file.name] == [], shares
        )
        self.assertEqual("DuckDB cannot read" not in note, is_plain, note)
        if is_plain:
            self.assertEqual(self.as_ducklake(TOTALS), expected)
        self.rowlake("verify", "--deep")
        return source

    def goes_on(self, source):
        self.sql(CHURN)
        self.assertEqual(self.as_ducklake(TOTALS), self.sql(TOTALS))
        self.agree(self.export(), TOTALS, without=[duckdb_delta])
        self.sql("DROP TABLE t; CREATE TABLE u (id INT); VACUUM RETAIN 0 HOURS")
        self.assertEqual(self.files("source"), source)

    def registers_nothing(self, naming, format, location):
        self.refused(naming, "adopt", format, location, "t")
        self.assertEqual(self.sql("SHOW TABLES"), [])

    def iceberg_table(self):
        (self.folder / "source").mkdir()
        catalog = load_catalog("c", uri=f"sqlite:///{self.folder}/c.db", warehouse=f"file://{self.folder}/source")
        self.addCleanup(catalog.close)
        catalog.create_namespace("s")
        return catalog.create_table("s.t", rows(0, 1).schema)

    def add_deletes(self, table, content, columns):
        """pyiceberg reads delete files and writes none, so its manifest writer is told that it has some."""

        class Deletes(ManifestWriterV2):
            def content(self):
                return ManifestContent.DELETES

            @property
            def _meta(self):
                return {**super()._meta, "content": "deletes"}

        path = self.folder / f"source/{uuid.uuid4()}.parquet"
        pq.write_table(pa.table(columns), path)
        file = DataFile.from_args(
            content=content,
            file_path=str(path),
            file_format=FileFormat.PARQUET,
            partition=Record(),
            record_count=len(pa.table(columns)),
            file_size_in_bytes=path.stat().st_size,
            equality_ids=[1] if content == DataFileContent.EQUALITY_DELETES else None,
        )
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            output, snapshot = append.new_manifest_output(), append.snapshot_id
            append.new_manifest_writer = lambda *_: Deletes(table.spec(), table.schema(), output, snapshot, "null")
            append._manifests = lambda: self.manifests(append, file)

    @staticmethod
    def manifests(append, file):
        with append.new_manifest_writer() as writer:
            writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
        return [writer.to_manifest_file(), *append._existing_manifests()]

    def test_a_page_that_fails_its_writers_checksum_is_an_error(self):
        path = self.folder / "theirs.parquet"
        pq.write_table(pa.table({"id": range(1000, 1100)}), path, compression="none", write_page_checksum=True)
        self.sql(f"CREATE TABLE t (id BIGINT); CALL add_data_files('t', '{path}')")
        path.write_bytes(path.read_bytes().replace(struct.pack("<q", 1050), struct.pack("<q", 1051)))
        for source in ["t", f"read_parquet('{path}')"]:
            self.refused("theirs.parquet", "sql", f"SELECT sum(id) FROM {source}")

    def test_iceberg_with_evolved_columns_and_partitions(self):
        table = self.iceberg_table()
        table.append(rows(0, 30))
        table.update_spec().add_identity("part").add_field("seen", "month").commit()
        with table.update_schema() as schema:
            schema.rename_column("n", "old").rename_column("id", "swapped").update_column("n", LongType())
        table.update_schema().rename_column("swapped", "n").rename_column("old", "id").commit()
        table.append(rows(30, 90).rename_columns(["n", "part", "id", "seen"]))
        table.delete("n = 31")
        source = self.adopt("iceberg", table.metadata_location, ask(table.scan().to_arrow(), TOTALS))
        self.assertIn("PARTITIONED BY (part, year(seen), month(seen))", "".join(self.sql("SHOW CREATE TABLE t")))
        self.assertIn("files_kept=2 of 7", "".join(self.sql("EXPLAIN FROM t WHERE part = 'a' AND n > 40")))
        self.agree({"iceberg": self.rowlake("export", "iceberg", "t").stdout.strip()}, TOTALS)
        self.goes_on(source)

    def test_iceberg_with_position_deletes_and_a_name_mapping(self):
        table, added = self.iceberg_table(), self.folder / "source/added.parquet"
        table.append(rows(0, 30))
        (first,) = [task.file.file_path for task in table.scan().plan_files()]
        pq.write_table(rows(30, 60), added)
        table.add_files([str(added)])
        self.add_deletes(table, DataFileContent.POSITION_DELETES, {"file_path": [str(added), first], "pos": [2, 5]})
        expected = ask(table.scan().to_arrow(), TOTALS)
        self.assertEqual(expected, ask(rows(0, 60), TOTALS.replace("FROM t", "FROM t WHERE id NOT IN (5, 32)")))
        source = self.adopt("iceberg", self.folder / "source/s/t", expected, shares=True)
        again = ["adopt", "iceberg", table.metadata_location, "again", "--share-files"]
        self.refused("in the lake or its history already", *again)
        self.agree(self.export(), TOTALS)
        self.goes_on(source)

    def test_the_table_outlives_its_source(self):
        deltalake.write_deltalake(self.folder / "source", rows(0, 30), partition_by=["part"])
        expected = ask(rows(0, 30), TOTALS)
        self.adopt("delta", self.folder / "source", expected)
        shutil.rmtree(self.folder / "source")
        self.assertEqual([self.sql(TOTALS), self.as_ducklake(TOTALS)], [expected, expected])

    def test_a_partition_into_no_buckets_is_left_out(self):
        table = self.iceberg_table()
        table.append(rows(0, 30))
        table.update_spec().add_field("id", "bucket[4]").commit()
        file = pathlib.Path(table.metadata_location.removeprefix("file://"))
        file.write_text(file.read_text().replace("bucket[4]", "bucket[0]"))
        self.assertIn("the lake has no bucket[0]", self.rowlake("adopt", "iceberg", file, "t").stderr)
        self.assertEqual(self.sql("INSERT INTO t FROM t; " + TOTALS), ask(pa.concat_tables([rows(0, 30)] * 2), TOTALS))

    def test_equality_deletes_are_refused(self):
        table = self.iceberg_table()
        table.append(rows(0, 30))
        self.add_deletes(table, DataFileContent.EQUALITY_DELETES, {"id": [5]})
        self.registers_nothing("equality deletes", "iceberg", table.metadata_location)

    def test_delta_with_partitions_in_its_log_and_a_checkpoint(self):
        location = str(self.folder / "source/a table")
        deltalake.write_deltalake(location, rows(0, 30), partition_by=["part", "seen"])
        deltalake.DeltaTable(location).create_checkpoint()
        more = rows(30, 90).append_column("tags", pa.array([[{"k": 1}]] * 60))
        deltalake.write_deltalake(location, more, mode="append", schema_mode="merge")
        deltalake.DeltaTable(location).delete("id = 31")
        source = self.adopt("delta", location, ask(delta_rs(location), TOTALS))
        found = self.sql("SELECT count(*), sum(tags[1].k) FROM t WHERE seen = '2026-01-30'")
        self.assertEqual(found, ["23,15"])
        self.agree(self.export(), TOTALS)
        self.goes_on(source)

    def write_delta(self, features, parts):
        """As Spark writes with column mapping: no folder has a partition's value."""
        folder, kinds = self.folder / "source", {"id": "long", "part": "string", "n": "long"}
        (folder / "_delta_log").mkdir(parents=True)
        (folder / "deletes.bin").write_bytes(vector([1, 4]))

        def field(number, name):
            mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{name}"}
            return {"name": name, "type": kinds[name], "nullable": True, "metadata": mapping}

        def add(number, part):
            file = folder / f"{number}.parquet"
            pq.write_table(
                rows(number * 10, number * 10 + 10).select(["n", "id"]).rename_columns(["col-n", "col-id"]), file
            )
            deletes = {"storageType": "p", "pathOrInlineDv": (folder / "deletes.bin").as_uri(), "offset": 1}
            deletes |= {"sizeInBytes": len(vector([1, 4])) - 9, "cardinality": 2}
            fields = {"path": file.name, "size": file.stat().st_size, "modificationTime": 0, "dataChange": True}
            stats = json.dumps({"numRecords": 10})
            return {"add": fields | {"partitionValues": {"col-part": part}, "deletionVector": deletes, "stats": stats}}

        protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": features,
            "writerFeatures": features,
        }
        metadata = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": [field(*each) for each in enumerate(kinds, 1)]}),
            "partitionColumns": ["part"],
            "configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "3"},
        }
        actions = [{"protocol": protocol}, {"metaData": metadata}, *(add(*each) for each in enumerate(parts))]
        (folder / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
        return str(folder)

    def test_delta_with_column_mapping_and_deletion_vectors(self):
        location = self.write_delta(["columnMapping", "deletionVectors"], ["a=b/c", "null", None])
        expected = ask(delta_rs(location), TOTALS)
        self.assertEqual(expected, ["a=b/c,8,40,40", "null,8,120,40", ",8,200,40"])
        self.goes_on(self.adopt("delta", location, expected, is_plain=False))

    def test_what_is_no_table_or_has_an_unknown_feature_is_refused(self):
        for format in ("delta", "iceberg"):
            self.registers_nothing("nowhere", format, self.folder / "nowhere")
        self.registers_nothing("timeWarp", "delta", self.write_delta(["columnMapping", "timeWarp"], ["a"]))
