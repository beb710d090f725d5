"""PostgreSQL's own programs against the server."""

import os
import uuid

from support import Case


class Psql(Case):
    def setUp(self):
        super().setUp()
        self.serve()

    def psql(self, *commands, **options):
        done = self.command("psql", "-XAt", self.address, *(f"--command={command}" for command in commands), **options)
        return (done.stdout + done.stderr).splitlines()

    def test_tables_are_listed_and_described(self):
        self.psql(
            "CREATE TABLE t (id BIGINT NOT NULL, price DECIMAL(6, 2) DEFAULT 1.5, seen TIMESTAMPTZ, tags VARCHAR[], u UUID)",
            "CREATE VIEW v AS SELECT id FROM t; CREATE SCHEMA crm; CREATE TABLE crm.people (name VARCHAR)",
        )
        self.assertEqual(self.psql(r"\dt"), ["crm|people|table|rowlake", "main|t|table|rowlake"])
        self.assertEqual(self.psql(r"\dv"), ["main|v|view|rowlake"])
        columns = [
            "id|bigint||not null|",
            "price|numeric(6,2)|||'1.50'",
            "seen|timestamp with time zone|||",
            "tags|text[]|||",
            "u|uuid|||",
        ]
        self.assertEqual(self.psql(r"\d t"), columns)
        self.assertEqual(self.psql(r"\d crm.people"), ["name|text|||"])
        self.assertEqual(self.psql(r"\dn"), ["crm|rowlake", "main|rowlake"])

    def test_a_materialized_view_is_listed_as_one(self):
        self.psql("CREATE TABLE t (id BIGINT)", "CREATE MATERIALIZED VIEW m AS SELECT count(*) AS n FROM t")
        self.assertEqual(self.psql(r"\dt"), ["main|t|table|rowlake"])
        self.assertEqual(self.psql(r"\dm"), ["main|m|materialized view|rowlake"])
        self.assertEqual(self.psql(r"\d m", r"\d t"), ["n|bigint|||", "id|bigint|||"])
        self.assertEqual(self.psql("SELECT tablename FROM pg_catalog.pg_tables WHERE schemaname = 'main'"), ["t"])
        listed = self.psql("SELECT matviewname, definition LIKE '%count(*)%' FROM pg_catalog.pg_matviews")
        self.assertEqual(listed, ["m|t"])

    def test_each_statement_has_its_tag(self):
        tagged = {
            "CREATE TABLE t (n INT)": "CREATE TABLE",
            "BEGIN": "BEGIN",
            "INSERT INTO t VALUES (1), (2), (3)": "INSERT 0 3",
            "UPDATE t SET n = 4 WHERE n > 1": "UPDATE 2",
            "DELETE FROM t WHERE n = 1": "DELETE 1",
            "MERGE INTO t USING (SELECT 5 AS n) s USING (n) WHEN NOT MATCHED THEN INSERT": "MERGE 1",
            "COMMIT": "COMMIT",
            "CREATE TABLE u AS FROM t AT (VERSION => 2)": "SELECT 3",
            "ALTER TABLE u ADD s VARCHAR": "ALTER TABLE",
            "DROP TABLE u": "DROP TABLE",
            "CREATE MATERIALIZED VIEW m AS SELECT sum(n) FROM t": "CREATE MATERIALIZED VIEW",
            "INSERT INTO t VALUES (7)": "INSERT 0 1",
            "FROM m": "20",
            "REFRESH MATERIALIZED VIEW m": "REFRESH MATERIALIZED VIEW",
            r"\dn": "main|rowlake",
            "DROP MATERIALIZED VIEW m": "DROP MATERIALIZED VIEW",
        }
        self.assertEqual(self.psql(*tagged), list(tagged.values()))

    def test_statements_that_are_sent_together_commit_together(self):
        self.psql("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1); INSERT INTO t VALUES ('x')")
        self.assertEqual(self.sql("FROM t"), [])

    def test_a_syntax_error_is_pointed_at(self):
        self.assertEqual(self.psql("SELECT 1,\n'é' + + FROM )")[1:], ["LINE 2: 'é' + + FROM )", " " * 21 + "^"])

    def test_rows_are_copied_from_and_to_the_client(self):
        rows = 'n,s\n1,"a,\nb"\n2,\n3,""\n'
        (self.folder / "in.csv").write_text(rows)
        self.psql("CREATE TABLE t (n INT, s VARCHAR)")
        self.assertEqual(self.psql(r"\copy t from in.csv csv header", r"\copy t to out.csv csv header"), ["COPY 3"] * 2)
        self.assertEqual((self.folder / "out.csv").read_text(), rows)
        self.assertEqual(self.psql("COPY t TO STDOUT"), ["1\ta,\\nb", "2\t\\N", "3\t"])
        self.assertIn('line 2, column "n"', self.psql("COPY t FROM STDIN", input="4\tx\ny\tz\n")[0])
        self.assertEqual(self.sql("SELECT count(*) FROM t"), ["3"])


class Pgbench(Case):
    def pgbench(self, mode, script, clients, transactions):
        (self.folder / "script.sql").write_text(script)
        counts = [f"--client={clients}", f"--transactions={transactions}", "--max-tries=1000"]
        done = self.command("pgbench", "--no-vacuum", f"--protocol={mode}", *counts, "--file=script.sql", self.address)
        self.assertIn(f"processed: {clients * transactions}/{clients * transactions}", done.stdout, done.stderr)

    def test_every_insert_arrives_once(self):
        self.sql("CREATE TABLE t (client INT, n BIGINT)")
        self.serve()
        for mode in ["simple", "extended", "prepared"]:
            self.pgbench(mode, "\\set n random(1, 9)\nINSERT INTO t VALUES (:client_id, :n);", 16, 25)
        self.assertEqual(self.sql("SELECT DISTINCT count(*) FROM t GROUP BY client"), ["75"])

    def test_conflicting_transactions_are_retried(self):
        self.sql("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(2)")
        self.serve()
        transfer = "BEGIN;\nUPDATE t SET n = n - 1 WHERE id = 0;\nUPDATE t SET n = n + 1 WHERE id = 1;\nEND;"
        self.pgbench("prepared", transfer, 4, 10)
        self.assertEqual(self.sql("SELECT n FROM t ORDER BY id"), ["-40", "40"])


class PgbenchOnPostgres(Pgbench):
    def setUp(self):
        super().setUp()
        url = os.environ["ROWLAKE_TEST_POSTGRES"]
        self.lake = [
            "--lake",
            f"{url}{'&' if '?' in url else '?'}schema=test_{uuid.uuid4().hex}",
            "--data-path",
            "data",
        ]
