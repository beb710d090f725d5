"""The Iceberg REST catalog, with pyiceberg and DuckDB as its clients."""

import http.client
import json
import ssl

import pyarrow as pa
from formats import DUCKDB, Interop, ask
from pyiceberg import exceptions
from pyiceberg.catalog.rest import RestCatalog


class Rest(Interop):
    def setUp(self):
        super().setUp()
        self.sql("""CREATE SCHEMA "a shop"; CREATE TABLE "a shop".orders AS SELECT value AS id FROM range(30);
            DELETE FROM "a shop".orders WHERE id = 3; CREATE TABLE "a shop".private AS SELECT 1 AS id""")
        self.rowlake("export", "iceberg", '"a shop".orders')

    def request(self, method, path, **headers):
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"))
        self.addCleanup(connection.close)
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "{}").get("error", {}).get("type")

    def test_it_offers_the_exported_tables(self):
        catalog = self.serve_catalog()
        self.assertEqual(sorted(catalog.list_namespaces()), [("a shop",), ("main",)])
        self.assertEqual((catalog.list_namespaces("main"), catalog.list_tables("main")), ([], []))
        self.assertEqual(catalog.list_tables("a shop"), [("a shop", "orders")])
        self.assertEqual([catalog.table_exists(("a shop", name)) for name in ("orders", "private")], [True, False])
        self.assertEqual([catalog.namespace_exists(name) for name in ("main", "nope")], [True, False])
        self.assertRaises(exceptions.NoSuchTableError, catalog.load_table, "nope.orders")
        self.assertRaises(exceptions.NoSuchNamespaceError, catalog.list_tables, "nope")

        self.sql('INSERT INTO "a shop".orders VALUES (100); ALTER TABLE "a shop".orders RENAME TO sales')
        totals = "SELECT count(*), sum(id) FROM t"
        self.assertEqual(ask(catalog.load_table(("a shop", "sales")).scan().to_arrow(), totals), ["29,432"])
        self.rowlake("export", "iceberg", '"a shop".sales')
        DUCKDB.execute(f"ATTACH '' AS rest (TYPE iceberg, ENDPOINT '{self.url}', AUTHORIZATION_TYPE 'none')")
        self.addCleanup(DUCKDB.execute, "DETACH rest")
        self.assertEqual(ask('rest."a shop".sales', totals), ["30,532"])

    def test_writes_are_refused(self):
        catalog = self.serve_catalog()
        for write in (
            lambda: catalog.create_namespace("new"),
            lambda: catalog.create_table("main.new", pa.schema([("id", pa.int64())])),
            lambda: catalog.drop_table(("a shop", "orders")),
            lambda: catalog.load_table(("a shop", "orders")).transaction().set_properties(a="b").commit_transaction(),
        ):
            self.assertRaises((exceptions.ForbiddenError, NotImplementedError), write)
        for method, path in [("POST", "namespaces"), ("POST", "tables/rename"), ("DELETE", "namespaces/main/tables/t")]:
            self.assertEqual(self.request(method, f"/v1/{path}"), (403, "ForbiddenException"))
        self.assertEqual(self.request("GET", "/v1/config", Host="example.com"), (401, "NotAuthorizedException"))

    def test_a_token_is_needed_off_loopback_and_then_checked(self):
        self.refused("needs a token", "serve", "--listen", "127.0.0.1:0", "--iceberg-rest", "0.0.0.0:0")
        (self.folder / "token").write_text("sesame\n")
        self.assertEqual(len(self.serve_catalog("--token-file", "token", token="sesame").list_tables("a shop")), 1)
        self.assertRaises(exceptions.UnauthorizedError, RestCatalog, "lake", uri=self.url, token="sesam")
        self.assertEqual(self.request("GET", "/v1/namespaces"), (401, "NotAuthorizedException"))

    def test_it_takes_the_servers_password_and_certificate(self):
        self.certify("own")
        (self.folder / "password").write_text("sesame\n")
        flags = ["--password-file", "password", "--tls-cert", "own.crt", "--tls-key", "own.key"]
        self.serve("--iceberg-rest", "127.0.0.1:0", *flags)
        scheme, address = self.server.stderr.readline().split()[-1].split("://")
        trust = ssl.create_default_context(cafile=self.folder / "own.crt")
        for headers, status in [({}, 401), ({"Authorization": "Bearer sesame"}, 200)]:
            connection = http.client.HTTPSConnection(address, context=trust)
            connection.request("GET", "/v1/namespaces", headers=headers)
            self.assertEqual((scheme, connection.getresponse().status), ("https", status))
            connection.close()
        self.url = f"http://{address}"
        self.assertRaises((http.client.HTTPException, OSError), self.request, "GET", "/v1/namespaces")
