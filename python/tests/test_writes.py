"""Appends, upserts, producers, and following what they change."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import rowlake


def rows(lake):
    return lake.sql("FROM events ORDER BY id").fetchall()


def test_upserts_and_deletes_by_key(lake):
    first = lake.append("events", [{"id": 1}, {"id": 2, "kind": None}])
    assert lake.upsert("events", [{"id": 2, "kind": "click"}, {"id": 3}]) == lake.last_changed("events") == first + 1
    lake.upsert("events", [{"id": 1, "kind": "lost"}], on_conflict="keep")
    lake.upsert("events", [{"id": 2, "kind": None}], on_conflict="patch")
    lake.upsert("events", [{"id": 2, "kind": "a lesser one"}], ordering_column="kind")
    assert rows(lake) == [(1, "view"), (2, "click"), (3, "view")]
    lake.upsert("events", [{"id": 1, "op": "d"}], operation_column="op")
    lake.delete_keys("events", [{"id": 3}])
    assert rows(lake) == [(2, "click")]
    with pytest.raises(rowlake.InvalidError, match="on_conflict"):
        lake.upsert("events", [], on_conflict="merge")


def test_an_upsert_merges_columns(lake):
    lake.sql("CREATE TABLE pages (url VARCHAR PRIMARY KEY, hits INT, best INT)")
    for best in (5, 3):
        lake.upsert("pages", [{"url": "/", "hits": 1, "best": best}], merge={"hits": "sum", "best": "max"})
    assert lake.sql("FROM pages").fetchall() == [("/", 2, 5)]
    with pytest.raises(rowlake.InvalidError, match="only one"):
        lake.upsert("pages", [], merge={"hits": "sum"}, on_conflict="keep")


def test_a_bad_row_fails_the_write_or_is_handed_over(lake):
    given = [{"id": 1}, {"id": "two"}, {"id": 3, "kind": object()}, {"id": 1}, {"id": 5}]
    with pytest.raises(rowlake.DataError) as raised:
        lake.append("events", given)
    assert (raised.value.row, rows(lake)) == (1, [])
    bad = []
    lake.append("events", given, on_bad_row=bad.append)
    assert [(error.row, isinstance(error, rowlake.IntegrityError)) for error in bad] == [
        (1, False),
        (2, False),
        (3, True),
    ]
    assert rows(lake) == [(1, "view"), (5, "view")]


def test_a_producer_writes_exactly_once(lake, place):
    assert lake.append_once("feed", 1, "events", [{"id": 1}]) == lake.current_snapshot()
    with pytest.raises(rowlake.InvalidError):
        lake.append_once("feed", 2, "events", None)
    assert lake.upsert_once("feed", 2, "events", [{"id": 1, "kind": "click"}]) is not None
    with place.open() as again:
        assert again.producers() == {"feed": 2}
        assert again.append_once("feed", 1, "events", [{"id": 9}]) is None
        assert again.upsert_once("feed", 2, "events", [{"id": 1, "kind": "late"}]) is None
    assert rows(lake) == [(1, "click")]


def test_threads_share_commits(lake):
    lake.sql("CREATE TABLE log (n INT)")
    before = lake.metrics()
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda n: lake.append("log", [{"n": n}]), range(400)))
    after = lake.metrics()
    assert lake.sql("SELECT count(*), count(DISTINCT n) FROM log").fetchone() == (400, 400)
    assert after["groups"] - before["groups"] < after["commits"] - before["commits"] == 400


def test_following_changes_and_resuming(lake, place):
    with lake.follow("events") as feed, place.open() as writer:
        assert feed.poll(0.1) is None
        first = writer.append("events", [{"id": 1}])
        writer.sql("DELETE FROM events")
        changes = next(feed)
        assert (changes.snapshot, changes.is_last, changes.columns[:3]) == (
            first,
            True,
            ["snapshot_id", "rowid", "change_type"],
        )
        assert changes.fetchall() == [(first, 0, "insert", 1, "view")]
    assert list(feed) == []
    assert lake.follow("events", first).poll(60).pl()["change_type"].to_list() == ["delete"]


def test_closing_ends_a_feed_that_another_thread_waits_for(lake):
    feed, other = lake.follow("events"), lake.follow("events")
    with ThreadPoolExecutor() as threads:
        waiting, abandoned = threads.submit(list, feed), threads.submit(list, other)
        feed.close()
        assert waiting.result(60) == []
        lake.close()
        assert isinstance(abandoned.exception(60), rowlake.UnavailableError)
