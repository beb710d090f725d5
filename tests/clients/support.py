"""A server of a test's own, and clients for it."""

import os
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import psycopg

ROWLAKE = os.environ["ROWLAKE"]
for name in [
    name
    for name in os.environ
    if name.startswith("PG") or name in ("ROWLAKE_LAKE", "ROWLAKE_PASSWORD", "ROWLAKE_TOKEN", "ROWLAKE_CLUSTER_SECRET")
]:
    del os.environ[name]

ENDLESS = "SELECT count(*) FROM range(1000000000000) WHERE value % 7 = 9"


def eventually(happened):
    for _ in range(1200):
        if happened():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")


class Case(unittest.TestCase):
    """Each test has a folder, in which its commands run."""

    lake = ()

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def command(self, *words, **options):
        return subprocess.run(
            words, cwd=self.folder, capture_output=True, text=True, timeout=300, check=False, **options
        )

    def certify(self, name):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        self.command("openssl", "req", "-x509", *key, *subject, "-out", f"{name}.crt").check_returncode()

    def sql(self, sql):
        """The rows of a statement that another process runs, as CSV."""
        done = self.command(ROWLAKE, *self.lake, "sql", "--format", "csv", sql)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.splitlines()[1:]

    def serve(self, *flags):
        words = [ROWLAKE, *self.lake, "serve", "--listen", "127.0.0.1:0", *flags]
        self.server = self.enterContext(subprocess.Popen(words, cwd=self.folder, stderr=subprocess.PIPE, text=True))
        self.addCleanup(self.stop, self.server)
        greeting = self.server.stderr.readline()
        self.assertIn("listening on 127.0.0.1:", greeting)
        self.port = int(greeting.split("127.0.0.1:")[1].split(",")[0])
        self.address = f"host=127.0.0.1 port={self.port} user=rowlake dbname=rowlake"

    def stop(self, server):
        """Every server must end cleanly, with nothing more to say."""
        server.send_signal(signal.SIGTERM)
        try:
            self.assertEqual((server.wait(timeout=60), server.stderr.read()), (0, ""))
        finally:
            server.kill()

    def connect(self, **options):
        connection = psycopg.connect(self.address, **{"autocommit": True, **options})
        self.addCleanup(connection.close)
        return connection

    def fails(self, connection, sql, sqlstate, parameters=None):
        with self.assertRaises(psycopg.Error) as caught:
            connection.execute(sql, parameters)
        self.assertEqual(caught.exception.sqlstate, sqlstate, f"{sql}: {caught.exception}")
        return caught.exception
