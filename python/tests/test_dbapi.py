"""DB-API 2.0."""

from datetime import date

import pandas
import pytest
import rowlake


@pytest.fixture
def connection(lake, place):
    with rowlake.connect(place.catalog, **place.settings) as connection:
        yield connection


def count(runner):
    return runner.sql("SELECT count(*) FROM events").fetchone()[0]


def test_the_module_has_what_the_standard_requires():
    assert (rowlake.apilevel, rowlake.threadsafety, rowlake.paramstyle) == ("2.0", 1, "qmark")
    for name in "Data", "Operational", "Integrity", "Internal", "Programming", "NotSupported":
        assert getattr(rowlake, f"{name}Error").__bases__ == (rowlake.DatabaseError,)
    assert rowlake.InterfaceError.__bases__ == rowlake.DatabaseError.__bases__ == (rowlake.Error,)
    assert rowlake.TimestampFromTicks(86400).timestamp() == 86400
    assert rowlake.TimeFromTicks(86400) == rowlake.TimestampFromTicks(86400).time()
    assert rowlake.DateFromTicks(86400) == rowlake.TimestampFromTicks(86400).date()


def test_a_cursor_describes_and_fetches(connection):
    cursor = connection.cursor()
    assert (cursor.description, cursor.rowcount) == (None, -1)
    cursor.executemany("INSERT INTO events VALUES (?, ?)", [(n, "?") for n in range(5)])
    assert (cursor.description, cursor.rowcount) == (None, 5)
    with pytest.raises(rowlake.ProgrammingError):
        cursor.fetchall()
    cursor.execute("SELECT *, ? AS d, ? AS b, [id] AS l FROM events ORDER BY id", (date.max, rowlake.Binary(b"x")))
    codes = [column[1] for column in cursor.description]
    assert codes[:4] == [rowlake.NUMBER, rowlake.STRING, rowlake.DATETIME, rowlake.BINARY]
    assert (codes[4] != rowlake.NUMBER, cursor.description[0][0], len(cursor.description[0])) == (True, "id", 7)
    assert cursor.fetchone() == (0, "?", date.max, b"x", [0])
    assert [len(rows) for rows in (cursor.fetchmany(), cursor.fetchmany(2), list(cursor), cursor.fetchall())] == [
        1,
        2,
        1,
        0,
    ]
    with pytest.raises(rowlake.DataError):
        cursor.execute("SELECT kind::INT FROM events")
    cursor.close()
    with pytest.raises(rowlake.InterfaceError):
        cursor.execute("SELECT 1")


def test_the_first_write_begins_a_transaction(connection, lake):
    assert connection.execute("FROM events").fetchall() == []
    lake.append("events", [{"id": 1}])
    assert (len(connection.execute("FROM events").fetchall()), connection.in_transaction) == (1, False)
    connection.execute("WITH two AS (SELECT 2) INSERT INTO events (id) FROM two")
    assert (count(lake), connection.in_transaction) == (1, True)
    connection.commit()
    connection.execute("DROP TABLE events")
    connection.rollback()
    connection.execute("BEGIN; DELETE FROM events")
    connection.close()
    assert count(lake) == 2
    with pytest.raises(rowlake.InterfaceError):
        connection.commit()


def test_a_connection_to_an_open_lake(lake):
    with rowlake.connect(lake) as connection:
        connection.execute("INSERT INTO events VALUES (1, 'a')")
    with pytest.raises(rowlake.IntegrityError), rowlake.connect(lake) as connection:
        connection.executemany("INSERT INTO events VALUES (?, 'a')", [[2], [1]])
    rowlake.connect(lake, autocommit=True).execute("INSERT INTO events VALUES (3, 'a')")
    assert lake.sql("SELECT id FROM events ORDER BY id").fetchall() == [(1,), (3,)]


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_through_it(connection, lake):
    lake.append("events", [{"id": n} for n in range(5)])
    frame = pandas.read_sql("FROM events WHERE id > ? ORDER BY id", connection, params=[2])
    assert frame.to_dict("list") == {"id": [3, 4], "kind": ["view", "view"]}
    assert [len(part) for part in pandas.read_sql("FROM events", connection, chunksize=2)] == [2, 2, 1]
