"""Each test that takes a lake runs on both catalogs. `tests/run` installs the wheel, and starts PostgreSQL."""

import os
import subprocess
import sys
import textwrap
import uuid
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
import rowlake


@dataclass
class Place:
    """Somewhere for a lake."""

    catalog: str
    settings: dict

    def open(self, **settings):
        return rowlake.open(self.catalog, **self.settings, **settings)

    def open_aio(self, **settings):
        return rowlake.aio.open(self.catalog, **self.settings, **settings)

    def script(self, code):
        """A command that runs code in a new interpreter, where `open_lake()` opens this place."""
        start = f"import rowlake\ndef open_lake(): return rowlake.open({self.catalog!r}, **{self.settings!r})\n"
        return [sys.executable, "-W", "ignore::DeprecationWarning", "-c", start + textwrap.dedent(code)]

    def run(self, code):
        """What such code prints. It must end by itself, and without a complaint."""
        done = subprocess.run(self.script(code), capture_output=True, text=True, timeout=120, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()


def pytest_sessionstart():
    checkout = Path(__file__).parents[2]
    assert checkout not in Path(rowlake.__file__).parents, "the tests are for an installed wheel"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def place(request, tmp_path):
    if request.param == "sqlite":
        yield Place(str(tmp_path / "lake.sqlite"), {"data_path": str(tmp_path / "files")})
        return
    url, schema = os.environ["ROWLAKE_TEST_POSTGRES"], f"python_{uuid.uuid4().hex}"
    yield Place(url, {"catalog_schema": schema, "data_path": str(tmp_path / "files")})
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture
def lake(place):
    """With an empty table `events`."""
    with place.open() as lake:
        lake.sql("CREATE TABLE events (id BIGINT PRIMARY KEY, kind VARCHAR DEFAULT 'view')")
        yield lake


@pytest.fixture(scope="session")
def plain():
    """A lake for tests that store nothing."""
    with rowlake.temporary() as lake:
        yield lake
