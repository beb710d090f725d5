"""Statements, their results, sessions and transactions."""

import pickle
from datetime import UTC, datetime

import pytest
import rowlake


def ids(lake):
    return [id for (id,) in lake.sql("SELECT id FROM events ORDER BY id")]


def test_a_write_is_done_on_return_and_counts_its_rows(lake, place):
    result = lake.sql("INSERT INTO events VALUES ($1, $2), (2, NULL)", [1, "it's; --"])
    assert (result.rowcount, result.fetchall()) == (2, [(2,)])
    with place.open(read_only=True) as other:
        assert other.sql("FROM events ORDER BY id").fetchall() == [(1, "it's; --"), (2, None)]
    assert lake.sql("DELETE FROM events WHERE id = ? AND '?' = ? RETURNING id", (2, "?")).fetchall() == [(2,)]
    assert lake.sql("CREATE SCHEMA s").fetchall() == []


def test_fetching_shares_a_position_and_other_readings_are_whole(plain):
    result = plain.sql("SELECT value AS n FROM range(20000) ORDER BY 1")
    assert (result.columns, result.types, result.rowcount) == (["n"], ["BIGINT"], -1)
    assert (result.fetchone(), result.fetchmany(2), next(iter(result))) == ((0,), [(1,), (2,)], (3,))
    assert len(result.arrow()) == 20000
    assert result.fetchall() == [(n,) for n in range(4, 20000)]
    assert (result.fetchone(), result.fetchall()) == (None, [])
    assert [row for batch in result.batches() for row in batch.fetchall()] == [(n,) for n in range(20000)]


def test_a_result_reads_the_snapshot_of_its_call(lake):
    lake.append("events", [{"id": 1}])
    result = lake.sql("SELECT id FROM events")
    lake.sql("DELETE FROM events")
    assert result.fetchall() == [(1,)]


def test_a_failed_query_fails_again_and_never_looks_finished(plain):
    result = plain.sql("SELECT 1 // (value - 30000) FROM range(40000)")
    for _ in range(2):
        with pytest.raises(rowlake.DataError):
            result.fetchall()


def test_a_statement_reads_tables_of_its_own(lake):
    lake.append("events", [{"id": 1}, {"id": 2}])
    mine = [{"id": 2, "Score": 1}, {"id": 3, "Score": 2.5, "note": "x"}]
    assert lake.sql("FROM events JOIN MINE USING (id)", tables={"Mine": mine}).fetchall() == [(2, "view", 1.0, None)]
    assert lake.sql("DELETE FROM events USING m WHERE events.id = m.id", tables={"m": mine}).rowcount == 1
    with pytest.raises(rowlake.AlreadyExistsError, match="another name"):
        lake.sql("FROM events", tables={"events": mine})
    with pytest.raises(rowlake.NotFoundError):
        lake.sql("CREATE VIEW v AS FROM m", tables={"m": mine})
    with lake.session() as session:
        session.sql("CREATE TEMP TABLE kept AS FROM m", tables={"m": mine})
        assert session.sql("SELECT count(*) FROM kept").fetchone() == (2,)
        with pytest.raises(rowlake.NotFoundError):
            session.sql("FROM m")


@pytest.mark.parametrize(
    "sql", ["BEGIN", "SET TimeZone = 'Asia/Tokyo'", "SET VARIABLE v = 1", "CREATE TEMP TABLE t (n INT)", "USE s"]
)
def test_what_would_end_with_the_call_is_refused(plain, sql):
    plain.sql("CREATE SCHEMA IF NOT EXISTS s")
    with pytest.raises(rowlake.InvalidError, match=r"session\(\)"):
        plain.sql(sql)


def test_one_call_can_hold_a_whole_script(lake):
    lake.sql("BEGIN; INSERT INTO events VALUES (1, 'a'); COMMIT")
    script = "CREATE TEMP TABLE t AS SELECT value FROM range(5000); SELECT count(value) FROM t, events"
    assert lake.sql(script).fetchall() == [(5000,)]
    with pytest.raises(rowlake.InvalidError, match="rolled back"):
        lake.sql("BEGIN; DELETE FROM events")
    assert ids(lake) == [1]


def test_a_session_keeps_its_state_and_rolls_back_at_its_end(lake):
    with lake.session() as session:
        session.sql("SET VARIABLE v = 7")
        session.sql("BEGIN")
        session.sql("INSERT INTO events (id) SELECT getvariable('v')")
        assert (session.in_transaction(), ids(session), ids(lake)) == (True, [7], [])
    assert ids(lake) == []
    with pytest.raises(rowlake.InvalidError, match="has ended"):
        session.sql("SELECT 1")


def test_a_transaction_is_one_snapshot_or_none(lake):
    before = lake.current_snapshot()
    with lake.transaction() as tx:
        assert tx.append("events", [{"id": 1}, {"id": 2}]) == 2
        assert tx.upsert("events", [{"id": 3}]) == tx.delete_keys("events", [{"id": 1}]) == 1
        tx.set_commit_message("ada", "three writes")
        assert (ids(tx), ids(lake)) == ([2, 3], [])
    assert (ids(lake), lake.current_snapshot()) == ([2, 3], before + 1)
    assert lake.sql("SELECT commit_message FROM snapshots() WHERE author = 'ada'").fetchall() == [("three writes",)]
    with pytest.raises(ZeroDivisionError), lake.transaction() as tx:
        tx.sql("DELETE FROM events")
        raise ZeroDivisionError
    assert ids(lake) == [2, 3]


def test_the_second_of_two_transactions_conflicts(lake):
    lake.append("events", [{"id": 1}])
    with pytest.raises(rowlake.ConflictError) as raised, lake.transaction() as tx:
        tx.sql("UPDATE events SET kind = 'ours'")
        lake.sql("UPDATE events SET kind = 'theirs'")
    assert raised.value.sqlstate == "40001"
    assert lake.sql("SELECT kind FROM events").fetchall() == [("theirs",)]


def test_a_transaction_commits_once(lake):
    for id in (1, 2):
        with lake.transaction() as tx:
            tx.append("events", [{"id": id}])
            assert (tx.commit_once("feed", 5) is None) == (id == 2)
    assert (ids(lake), lake.producers()) == ([1], {"feed": 5})


def test_time_travel(lake):
    first = lake.append("events", [{"id": 1}])
    lake.append("events", [{"id": 2}])
    with lake.at(first) as past:
        assert (ids(past), past.current_snapshot()) == ([1], first)
        with pytest.raises(rowlake.DatabaseError):
            past.append("events", [{"id": 3}])
    assert ids(lake.at(datetime.now(UTC))) == [1, 2]
    with pytest.raises(rowlake.InvalidError, match="no time zone"):
        lake.at(datetime.now(UTC).replace(tzinfo=None))


@pytest.mark.parametrize(
    ("sql", "classes"),
    [
        ("SELEC 1", (rowlake.InvalidError, rowlake.ProgrammingError)),
        ("SELECT ?, $1", (rowlake.InvalidError,)),
        ("FROM nothing", (rowlake.NotFoundError, rowlake.ProgrammingError)),
        ("SELECT 'x'::INT", (rowlake.InvalidError, rowlake.DataError)),
        ("CREATE TABLE keyed (n INT)", (rowlake.AlreadyExistsError, rowlake.ProgrammingError)),
        ("INSERT INTO keyed VALUES (1), (1)", (rowlake.AlreadyExistsError, rowlake.IntegrityError)),
        ("INSERT INTO keyed VALUES (NULL)", (rowlake.InvalidError, rowlake.IntegrityError)),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", (rowlake.NotSupportedError,)),
    ],
)
def test_each_error_has_its_kind_and_its_place_in_dbapi(plain, sql, classes):
    plain.sql("CREATE TABLE IF NOT EXISTS keyed (n INT PRIMARY KEY)")
    with pytest.raises(rowlake.DatabaseError) as raised:
        plain.sql(sql).fetchall()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert all(isinstance(copy, kind) for kind in classes)
    assert (str(copy), len(copy.sqlstate)) == (str(raised.value), 5)


def test_a_syntax_error_has_its_position(plain):
    with pytest.raises(rowlake.ProgrammingError) as raised:
        plain.sql("SELECT 1\nFROM FROM (")
    assert raised.value.position[0] == 2


def test_the_settings_of_a_lake(place, tmp_path):
    with pytest.raises(rowlake.NotFoundError):
        place.open(create=False)
    with pytest.raises(TypeError, match="readonly"):
        place.open(readonly=True)
    with place.open(query_timeout=0.2, memory_limit=32 << 20) as lake:
        with pytest.raises(rowlake.TimedOutError):
            lake.sql("SELECT sum(value % 7) FROM range(1000000000000)").fetchall()
        with pytest.raises(rowlake.DeniedError):
            lake.confined_to([]).sql(f"COPY (SELECT 1) TO '{tmp_path}/out.csv'")
        unread = lake.sql("SELECT 1")
    for use in unread.fetchall, lake.current_snapshot:
        with pytest.raises(rowlake.UnavailableError, match="closed"):
            use()
    lake.close()


def test_text_is_text_in_a_notebook_and_a_terminal(lake, capsys):
    lake.sql('CREATE TABLE "<b>" ("<i>" VARCHAR)')
    lake.append('"<b>"', [{"<i>": "<script>$x$\x1b[2J"}] * 60)
    result = lake.sql('FROM "<b>"')
    for html in result._repr_html_(), lake._repr_html_(), next(result.batches())._repr_html_():
        assert "&lt;i&gt;" in html
        assert not any(text in html for text in ("<script>", "<b>", "<i>", "$x$"))
    assert result._repr_html_().count("&lt;script&gt;") == 50
    assert "events" in lake._repr_html_()
    result.show(2)
    printed = capsys.readouterr().out
    assert (printed.count("<script>"), "\x1b" in printed, "first 2 rows" in printed) == (2, False, True)
