"""Clients that stall or idle lose their places, and sessions can be listed and ended."""

import socket

import psycopg
from support import ENDLESS, Case, eventually

FLOOD = b"SELECT repeat('x', 1000) FROM range(100000000)"


class Sessions(Case):
    def has_room(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def test_a_client_that_stops_reading_loses_its_place(self):
        self.serve("--max-connections", "1", "--write-timeout", "2")
        self.connect().pgconn.send_query(FLOOD)
        self.assertFalse(self.has_room())
        eventually(self.has_room)

    def test_a_json_parameter_is_a_document_and_text_is_a_string(self):
        self.serve()
        client, document = self.connect(), psycopg.types.json.Jsonb({"plan": "pro"})
        client.execute("CREATE TABLE e (id INT, v VARIANT, j JSON)")
        client.execute("INSERT INTO e VALUES (1, %s, %s), (2, NULL, NULL)", [document, document])
        client.execute("INSERT INTO e SELECT 3, %b, json_object('k', %s)", [document, document])
        client.execute("UPDATE e SET v = %s WHERE id = 2", [document])
        found = client.execute("SELECT j FROM e WHERE v.plan = %s ORDER BY id", ["pro"]).fetchall()
        self.assertEqual(found, [({"plan": "pro"},), (None,), ({"k": {"plan": "pro"}},)])

    def test_a_time_zone_is_set_announced_and_reset(self):
        self.serve()
        client = self.connect()

        def zone():
            return client.info.parameter_status("TimeZone")

        client.execute("CREATE TABLE t (seen TIMESTAMPTZ); SET TIME ZONE 'europe/oslo'")
        self.assertEqual((zone(), client.execute("SHOW TimeZone").fetchone()), ("Europe/Oslo", ("Europe/Oslo",)))
        client.execute("INSERT INTO t VALUES (%s)", ["2026-07-01 12:00"])
        with client.cursor().copy("COPY t FROM STDIN") as rows:
            rows.write("2026-01-01 12:00\n")
        result = client.execute("FROM t ORDER BY seen").pgresult
        self.assertEqual(
            [result.get_value(row, 0) for row in (0, 1)], [b"2026-01-01 12:00:00+01", b"2026-07-01 12:00:00+02"]
        )
        for reset in ("RESET TimeZone", "SET TIME ZONE DEFAULT", "RESET ALL", "DISCARD ALL"):
            client.execute("SET TimeZone TO 'Asia/Tokyo'")
            client.execute(reset)
            self.assertEqual((zone(), client.execute("SELECT hour(min(seen)) FROM t").fetchone()), ("UTC", (11,)))
        asked = self.connect(options="-c TimeZone=Asia/Tokyo")
        asked.execute("SET TimeZone = UTC; RESET ALL")
        self.assertEqual(asked.execute("SELECT hour(min(seen)) FROM t").fetchone(), (20,))

    def test_a_fixed_session_reads_the_past_and_has_temporary_tables(self):
        self.sql("CREATE TABLE t AS FROM range(2); CALL create_tag('report'); DELETE FROM t")
        self.serve()
        client = self.connect(options="-c snapshot_tag=report")
        self.fails(client, "DELETE FROM t", "25006")
        client.execute("SET VARIABLE most = 1; CREATE TEMP TABLE mine AS FROM t")
        client.execute("BEGIN; SAVEPOINT s; DELETE FROM mine; ROLLBACK TO s; COMMIT")
        deleted = client.execute("DELETE FROM mine WHERE value < getvariable('most') + %s RETURNING value", [0])
        self.assertEqual(deleted.fetchall(), [(0,)])
        client.execute("SET snapshot_version = 2")
        self.assertEqual(client.execute("FROM t").fetchall(), [])
        client.execute("DISCARD ALL")
        self.assertEqual(client.execute("SELECT count(*) FROM t").fetchone(), (2,))
        self.fails(client, "FROM mine", "42P01")

    def test_returning_is_described_before_it_runs(self):
        self.serve()
        client = self.connect()
        client.execute("CREATE TABLE t (id INT CHECK (id > 0), kind VARCHAR DEFAULT 'click')")
        for options in ({}, {"prepare": True}, {"binary": True}):
            rows = client.execute("INSERT INTO t (id) VALUES (%s) RETURNING *", [1], **options)
            self.assertEqual((rows.fetchall(), rows.statusmessage), ([(1, "click")], "INSERT 0 1"))
        client.pgconn.prepare(b"emptying", b"DELETE FROM t RETURNING kind")
        self.assertEqual(client.pgconn.describe_prepared(b"emptying").fname(0), b"kind")
        self.assertEqual(client.execute("UPDATE t SET id = 2 RETURNING id").statusmessage, "UPDATE 3")
        self.fails(client, "UPDATE t SET id = 0", "23514")

    def test_an_idle_transaction_is_rolled_back(self):
        self.serve("--idle-transaction-timeout", "1")
        idle, watcher = self.connect(), self.connect()
        idle.execute("CREATE TABLE t (id INT)")
        idle.execute("BEGIN; INSERT INTO t VALUES (1)")
        eventually(lambda: watcher.execute("SELECT count(*) FROM pg_stat_activity").fetchone() == (1,))
        self.assertRaises(psycopg.Error, idle.execute, "COMMIT")
        self.assertEqual(watcher.execute("FROM t").fetchall(), [])

    def test_an_idle_connection_is_ended_if_that_is_asked_for(self):
        self.serve("--max-connections", "1", "--idle-timeout", "2")
        idle = self.connect()
        eventually(self.has_room)
        self.assertRaises(psycopg.Error, idle.execute, "SELECT 1")

    def test_sessions_are_listed_and_ended(self):
        self.serve()
        admin, names = self.connect(application_name="admin"), ("busy", "open", "stalled")
        busy, opened, stalled = (self.connect(application_name=name) for name in names)
        busy.pgconn.send_query(ENDLESS.encode())
        opened.execute("BEGIN")
        stalled.pgconn.send_query(FLOOD)
        others = "FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
        listing = f"SELECT application_name, state, query {others} ORDER BY 1"
        states = [("active", ENDLESS), ("idle in transaction", "BEGIN"), ("active", FLOOD.decode())]
        eventually(lambda: admin.execute(listing).fetchall() == [(name, *state) for name, state in zip(names, states)])
        self.assertEqual(admin.execute("SELECT pg_cancel_backend(0)").fetchall(), [(False,)])
        self.assertEqual(admin.execute(f"SELECT pg_terminate_backend(pid) {others}").fetchall(), [(True,)] * 3)
        eventually(lambda: admin.execute(listing).fetchall() == [])


class Rest(Case):
    def test_a_silent_client_makes_room_for_the_next(self):
        self.serve("--iceberg-rest", "127.0.0.1:0", "--max-connections", "1", "--idle-timeout", "2")
        address = ("127.0.0.1", int(self.server.stderr.readline().rsplit(":", 1)[1]))
        silent, later = (self.enterContext(socket.create_connection(address, timeout=60)) for _ in range(2))
        later.sendall(b"GET /v1/config HTTP/1.1\r\nHost: localhost\r\n\r\n")
        self.assertIn(b"200 OK", later.recv(100))
        silent.setblocking(False)
        self.assertEqual(silent.recv(100), b"")
