"""A value that a driver sends arrives as it does in PostgreSQL itself."""

import os

import psycopg
from support import Case

# Each type, with values as JDBC and node-postgres spell them in Berlin. Like psycopg's strings, they are sent without a type.
SPELLED = {
    "timestamp": ["2024-01-01 10:00:00+01", "2024-07-01T10:00:00.000+02:00", "2024-01-01 +01", "2024-01-01T10:00:00Z"],
    "timestamptz": ["2024-01-01 10:00:00+01", "2024-07-01T10:00:00.000+02:00", "2024-01-01 +01", "2024-01-01 10:00"],
    "date": ["2024-01-01 +01", "2024-01-01 -05:30", "2024-01-01T00:00:00.000+01:00", "2024-01-01 23:30:00-05"],
    "time": ["10:00:00+01", "10:00:00.25-05:30", "00:00:00"],
    "float": ["1704067261.5", "0.1"],
    "float(24)": ["0.5"],
    "numeric": ["0.00049", "123456789012345678.123456789"],
    "decimal": ["0.00049"],
    "numeric[]": ["{0.00049,2}"],
}
INFERRED = [
    "SELECT max(CASE WHEN n = 1 THEN %s ELSE n END) FROM numbers",
    "SELECT max(CASE WHEN n = 9 THEN n ELSE %s END) FROM numbers",
    "SELECT max(n) FROM (SELECT n FROM numbers UNION SELECT %s) x",
    "SELECT max(n) FROM (SELECT %s AS n UNION ALL SELECT n FROM numbers) x",
    "SELECT count(*) FROM (SELECT n + 11 FROM numbers EXCEPT SELECT %s) x",
    "SELECT max(n) FROM (VALUES (9), (%s)) x(n)",
    "SELECT max(coalesce(nullif(n, 1), %s)) FROM numbers",
    "SELECT max(greatest(n, %s)) FROM numbers",
]


class Values(Case):
    def setUp(self):
        super().setUp()
        self.serve()
        addresses = [self.address, os.environ["ROWLAKE_TEST_POSTGRES"]]
        self.servers = [self.enterContext(psycopg.connect(address, autocommit=True)) for address in addresses]

    def agree(self, sql, *values):
        with self.subTest(sql=sql, values=values):
            ours, theirs = (server.execute(sql, values or None) for server in self.servers)
            if theirs.description:
                self.assertEqual(ours.fetchall(), theirs.fetchall())

    def test_parameters_and_columns_keep_their_values(self):
        for zone in ("UTC", "Europe/Berlin"):
            self.agree(f"SET TimeZone = '{zone}'")
            for name, values in SPELLED.items():
                self.agree(f"CREATE TEMP TABLE t (n int, v {name}, float int CHECK (float > 0))")
                for number, value in enumerate(values):
                    self.agree(f"INSERT INTO t (n, v) VALUES ({number}, %s)", value)
                    self.agree(f"SELECT %s::{name}, CAST(%s AS {name})", value, value)
                    self.agree("SELECT n FROM t WHERE v = %s ORDER BY n", value)
                self.agree("SELECT * FROM t ORDER BY n")
                self.agree("DROP TABLE t")

    def test_added_and_altered_columns_do_too(self):
        self.agree("CREATE TEMP TABLE t (a real)")
        for change in ("ALTER a TYPE float", "ADD b float", "ADD COLUMN c numeric", "ADD COLUMN float int"):
            self.agree(f"ALTER TABLE t {change}")
        self.agree("INSERT INTO t VALUES (1704067261.5, 1704067261.5, 0.00049, 1) RETURNING *")

    def test_a_parameter_among_numbers_is_a_number(self):
        self.agree("CREATE TEMP TABLE numbers AS SELECT 1 AS n UNION ALL SELECT 9")
        for sql in INFERRED:
            self.agree(sql, "20")
