"""Who may connect to the server, what they may do, and how it stops."""

import socket
import threading

import psycopg
from support import ENDLESS, ROWLAKE, Case, eventually


class Guards(Case):
    def refuses_to_start(self, naming, *flags):
        done = self.command(ROWLAKE, "serve", *flags)
        self.assertEqual(done.returncode, 1)
        self.assertIn(naming, done.stderr)
        self.assertFalse((self.folder / "lake.sqlite").exists())

    def turns_away(self, naming, **options):
        self.assertRaisesRegex(psycopg.OperationalError, naming, self.connect, **options)

    def test_a_server_that_would_be_unsafe_does_not_start(self):
        self.refuses_to_start("needs a password", "--listen", "0.0.0.0:0")
        (self.folder / "empty").write_text("\n")
        self.refuses_to_start("the password is empty", "--listen", "127.0.0.1:0", "--password-file", "empty")
        self.certify("one")
        self.certify("other")
        self.refuses_to_start(
            "could read", "--listen", "127.0.0.1:0", "--password-file", "one.key", "--allow-folder", "."
        )
        for certificate, key in [("empty", "one.key"), ("one.crt", "empty"), ("one.crt", "other.key")]:
            self.refuses_to_start("TLS", "--listen", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key)

    def test_a_password_is_proved_over_tls(self):
        (self.folder / "secret").write_text("correct hörse\n")
        self.certify("server")
        self.serve("--password-file", "secret", "--tls-cert", "server.crt", "--tls-key", "server.key")
        self.turns_away("no password supplied")
        self.turns_away("is wrong", password="battery")
        self.turns_away("no user", user="postgres", password="correct hörse")
        self.turns_away("no database", dbname="other", password="correct hörse")
        trust = {"sslmode": "verify-full", "sslrootcert": self.folder / "server.crt", "require_auth": "scram-sha-256"}
        self.assertEqual(self.connect(password="correct hörse", **trust).execute("SELECT 1").fetchone(), (1,))

    def test_only_an_allowed_folder_is_in_reach(self):
        (self.folder / "open").mkdir()
        (self.folder / "secret.csv").write_text("n\n1\n")
        self.sql("CREATE TABLE t AS SELECT 2 AS n")
        self.serve()
        self.fails(self.connect(), "COPY t TO 'open/t.csv'", "42501")
        self.serve("--allow-folder", "open")
        client = self.connect()
        client.execute("COPY t TO 'open/t.csv'")
        self.assertEqual(client.execute("FROM read_csv('open/t.csv')").fetchall(), [(2,)])
        for sql in ["FROM read_csv('secret.csv')", "COPY t FROM 'secret.csv'", "CALL add_data_files('t', 'a.parquet')"]:
            self.fails(client, sql, "42501")

    def test_read_only_is_enforced(self):
        self.sql("CREATE TABLE t AS SELECT 1 AS n")
        writes = [
            "INSERT INTO t VALUES (2)",
            "WITH x AS (SELECT 1) DELETE FROM t",
            "DROP TABLE t",
            "EXPLAIN ANALYZE INSERT INTO t VALUES (2)",
            "COPY t FROM STDIN",
            "CALL flush_inlined_data()",
            "FROM flush_inlined_data()",
            "CALL set_option('parquet_compression', 'zstd')",
            "CALL create_tag('a')",
            "CHECKPOINT",
        ]
        for flags, opening in [(["--read-only"], "BEGIN READ WRITE"), ([], "BEGIN READ ONLY")]:
            self.serve(*flags)
            client = self.connect()
            for sql in writes:
                client.execute(opening)
                with self.subTest(sql=sql, opening=opening):
                    self.fails(client, sql, "25006")
                client.execute("ROLLBACK")
            self.assertEqual(client.execute("FROM t").fetchall(), [(1,)])
        self.assertEqual(self.sql("FROM current_snapshot()"), ["1"])

    def test_limits(self):
        self.serve("--max-connections", "2", "--max-message-size", "10KB", "--statement-timeout", "2")
        one, other = self.connect(), self.connect()
        self.turns_away("as many connections as it allows")
        self.fails(other, f"SELECT '{'x' * 20_000}'", "54000")
        one.execute("SET statement_timeout = 0")
        self.assertIn("timeout of 2s", str(self.fails(one, ENDLESS, "57014")))
        self.assertEqual(self.connect().execute("SELECT 1").fetchone(), (1,))

    def test_another_protocol_harms_no_one(self):
        self.serve()
        client = self.connect()
        for greeting in [
            b"GET / HTTP/1.1\r\n\r\n",
            b"\0\0\0\0",
            b"\0\0\0\x09\0\x03\0\0x",
            b"\0\0\0\x0c\x04\xd2\x16\x2eabcd",
        ]:
            with socket.create_connection(("127.0.0.1", self.port)) as stranger:
                stranger.sendall(greeting)
        self.assertEqual(client.execute("SELECT 1").fetchone(), (1,))

    def test_a_stop_keeps_exactly_what_was_acknowledged(self):
        self.sql("CREATE TABLE t (writer INT, n INT)")
        self.serve()
        self.connect().execute("BEGIN; INSERT INTO t SELECT -1, value FROM range(5000)")
        acknowledged, endings = [], []

        def work(writer, client):
            try:
                for n in range(10**9):
                    # Without parameters, it is a simple query.
                    values, given = ("%s, %s", [writer, n]) if writer > 1 else (f"{writer}, {n}", None)
                    client.execute(f"INSERT INTO t VALUES ({values})" if writer else ENDLESS, given)
                    acknowledged.append(f"{writer},{n}")
            except psycopg.OperationalError as ending:
                endings.append(ending)

        threads = [threading.Thread(target=work, args=(writer, self.connect())) for writer in range(5)]
        for thread in threads:
            thread.start()
        eventually(lambda: len(acknowledged) > 100)
        self.stop(self.server)
        for thread in threads:
            thread.join()
        self.assertEqual(len(endings), 5)
        self.assertEqual(
            {path.name for path in self.folder.rglob("*") if path.is_file()}, {"lake.sqlite", "rowlake-owner"}
        )
        self.assertCountEqual(self.sql("FROM t"), acknowledged)
