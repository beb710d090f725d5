"""psycopg against the server."""

import datetime as dt
import threading
import uuid
from decimal import Decimal

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.types.json import Json
from support import ENDLESS, Case

VALUES = {
    "BOOLEAN": True,
    "TINYINT": -7,
    "BIGINT": -(2**63),
    "UBIGINT": 2**64 - 1,
    "HUGEINT": -(2**127) + 1,
    "DOUBLE": 0.1,
    "FLOAT": float("-inf"),
    "DECIMAL(38, 10)": Decimal("-1234567890123456789012345678.0000000001"),
    "VARCHAR": "é ' \\ \n",
    "BLOB": b"\0\\\xff",
    "UUID": uuid.UUID(int=12345),
    "DATE": dt.date(1969, 12, 31),
    "TIME": dt.time(1, 2, 3, 4),
    "TIMESTAMP": dt.datetime.fromisoformat("1901-02-03 04:05:06.000007"),
    "TIMESTAMPTZ": dt.datetime.fromisoformat("2024-01-02 03:04:05+05:30"),
    "INTERVAL": dt.timedelta(days=3, milliseconds=4),
    "INT[]": [1, None, 3],
    "VARCHAR[]": ["a,b", "", "NULL", None, '"\\'],
    "JSON": {"a": [1, None]},
}


class Driver(Case):
    def setUp(self):
        super().setUp()
        self.serve()
        self.client = self.connect()
        self.client.execute("CREATE TABLE t AS SELECT 1 AS id, 0 AS n")

    def test_every_type_is_a_parameter_and_a_result(self):
        self.client.execute(f"CREATE TABLE v ({', '.join(f'c{i} {name}' for i, name in enumerate(VALUES))})")
        given = [Json(value) if isinstance(value, dict) else value for value in VALUES.values()]
        for marker in ["%t", "%b", "%s"]:
            self.client.execute(f"INSERT INTO v VALUES ({', '.join([marker] * len(given))})", given)
        self.client.execute(f"INSERT INTO v VALUES ({', '.join(['%s'] * len(given))})", [None] * len(given))
        for binary in [False, True]:
            rows = self.client.execute("FROM v", binary=binary).fetchall()
            self.assertEqual(rows, [tuple(VALUES.values())] * 3 + [(None,) * len(given)])
        for i, value in enumerate(given[:-3]):
            self.assertEqual(self.client.execute(f"SELECT count(*) FROM v WHERE c{i} = %s", [value]).fetchone(), (3,))

    def test_a_prepared_statement_sees_each_commit(self):
        for n in range(3):
            query = "SELECT n FROM t WHERE id = %s LIMIT %s"
            self.assertEqual(self.client.execute(query, ["1", 5], prepare=True).fetchall(), [(n,)])
            self.assertEqual(self.client.execute("UPDATE t SET n = n + %s", [1], prepare=True).rowcount, 1)

    def test_a_transaction_is_isolated_and_can_conflict(self):
        one, other = self.connect(autocommit=False), self.connect(autocommit=False)
        one.execute("UPDATE t SET n = 1")
        other.execute("UPDATE t SET n = 2")
        self.assertEqual(self.client.execute("SELECT n FROM t").fetchall(), [(0,)])
        one.commit()
        self.assertRaises(psycopg.errors.SerializationFailure, other.commit)
        self.assertEqual(other.execute("SELECT n FROM t").fetchall(), [(1,)])

    def test_an_error_fails_its_transaction(self):
        self.client.execute("BEGIN; DELETE FROM t")
        self.fails(self.client, "FROM absent", "42P01")
        self.assertEqual(self.client.info.transaction_status, TransactionStatus.INERROR)
        self.fails(self.client, "SELECT 1", "25P02")
        self.assertEqual(self.client.execute("COMMIT").statusmessage, "ROLLBACK")
        self.assertEqual(self.sql("FROM t"), ["1,0"])

    def test_a_savepoint_outlasts_an_error(self):
        with self.client.transaction():
            self.client.execute("INSERT INTO t VALUES (2, 0)")
            with self.assertRaises(psycopg.errors.UndefinedTable), self.client.transaction():
                self.client.execute("DELETE FROM t; INSERT INTO t SELECT value, 0 FROM range(5000)")
                self.client.execute("FROM absent")
            with self.client.transaction():
                self.client.execute("INSERT INTO t VALUES (3, 0)")
        self.assertEqual(self.sql("SELECT id FROM t ORDER BY id"), ["1", "2", "3"])
        self.assertEqual(list(self.folder.rglob("*.parquet")), [])

    def test_casts_mean_what_they_do_in_postgres(self):
        casts = r"SELECT '\x00ff6162'::bytea, '1.23456'::numeric, CAST(%s AS numeric)"
        expected = (b"\0\xffab", Decimal("1.23456"), Decimal("0.00001"))
        self.assertEqual(self.client.execute(casts, [expected[2]]).fetchone(), expected)

    def test_a_pool_can_reset_a_connection(self):
        self.client.execute("BEGIN READ ONLY; SELECT 1; COMMIT")
        self.client.execute("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL")
        with self.client.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write_row((2, 0))
        self.assertEqual(self.sql("SELECT count(*) FROM t"), ["2"])

    def test_a_batch_is_whole_or_absent(self):
        with self.assertRaises(psycopg.errors.InvalidTextRepresentation):
            self.client.cursor().executemany("INSERT INTO t VALUES (%s, 0)", [["2"], ["3"], ["x"]])
        self.client.cursor().executemany("INSERT INTO t VALUES (%s, 0)", [[4], [5]])
        self.assertEqual(self.sql("SELECT id FROM t ORDER BY id"), ["1", "4", "5"])

    def test_settings_are_told_as_they_stand(self):
        self.client.execute("SET application_name = 'other'; RESET ALL")
        self.assertEqual(self.client.info.parameter_status("application_name"), "")
        self.client.execute("CREATE TABLE add_data_files (n INT)")
        self.client.execute("BEGIN READ ONLY")
        self.assertEqual(self.client.execute("SHOW transaction_read_only").fetchone(), ("on",))
        self.assertEqual(len(self.client.execute("CALL table_history('add_data_files')").fetchall()), 1)
        self.client.execute("ROLLBACK; BEGIN")
        self.fails(self.client, "VACUUM", "25001")

    def test_errors_have_their_codes(self):
        self.client.execute("CREATE TABLE strict (n TINYINT NOT NULL)")
        for sql, sqlstate in {
            "SELEC 1": "42601",
            "SELECT absent FROM t": "42703",
            "ALTER TABLE t DROP absent": "42703",
            "SELECT absent(1)": "42883",
            "CREATE TABLE t (n INT)": "42P07",
            "CREATE TABLE absent.t (n INT)": "3F000",
            "SELECT 1 / n FROM t": "22012",
            "INSERT INTO strict VALUES (NULL)": "23502",
            "INSERT INTO strict VALUES ('x')": "22P02",
            "SAVEPOINT s": "25P01",
            "SELECT count(*), pg_backend_pid() FROM main.t": "0A000",
            "SELECT pg_backend_pid() FROM t": "0A000",
            "SET TIME ZONE 'Asia/Nowhere'": "22000",
            "BEGIN ISOLATION LEVEL SERIALIZABLE": "0A000",
        }.items():
            self.fails(self.client, sql, sqlstate)

    def test_each_connection_has_a_session_of_its_own(self):
        self.client.execute("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 2 AS id")
        self.client.execute("SET search_path = s")
        self.assertEqual(self.client.execute("SELECT id FROM t").fetchall(), [(2,)])
        self.assertEqual(self.connect().execute("SELECT id FROM t").fetchall(), [(1,)])

    def test_rows_come_before_the_query_ends(self):
        rows = self.client.cursor().stream("FROM range(1000000000000)")
        self.assertEqual([next(rows) for _ in range(3)], [(0,), (1,), (2,)])
        rows.close()
        self.assertEqual(self.client.execute("SELECT 1").fetchone(), (1,))

    def test_a_statement_is_cancelled(self):
        for sql in [ENDLESS, f"INSERT INTO t (id) {ENDLESS}"]:
            done = threading.Event()

            def cancel(done=done):
                while not done.wait(0.2):
                    self.client.cancel_safe()

            canceller = threading.Thread(target=cancel)
            canceller.start()
            try:
                self.fails(self.client, sql, "57014")
            finally:
                done.set()
                canceller.join()
        self.assertEqual(self.client.execute("SELECT count(*) FROM t").fetchone(), (1,))

    def test_the_scheduler_runs(self):
        self.client.execute("INSERT INTO t SELECT value, 0 FROM range(500)")
        self.assertEqual(self.client.execute("SELECT files, inlined_rows FROM table_status()").fetchall(), [(0, 501)])
