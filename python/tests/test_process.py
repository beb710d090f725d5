"""Signals, forks and the interpreter's exit, each in a process of its own."""

import signal
import subprocess

ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000)"


def test_ctrl_c_cancels_each_kind_of_work(lake, place):
    code = f"""
        import itertools, os, signal, threading, time, pyarrow
        lake = open_lake()
        for work in [
            lambda: lake.sql({ENDLESS!r}).fetchall(),
            lambda: lake.sql({ENDLESS!r}).arrow(),
            lambda: pyarrow.table(lake.sql({ENDLESS!r})),
            lambda: lake.sql("FROM range(1000000) a, range(1000000) b WHERE a.value * b.value % 7 = 9").fetchall(),
            lambda: lake.sql("INSERT INTO events (id) {ENDLESS}"),
            lambda: lake.append("events", itertools.repeat({{"id": 1}})),
            lambda: next(lake.follow("events")),
        ]:
            # That this thread gets to send the signal shows that the GIL is free.
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                work()
            except KeyboardInterrupt:
                print("interrupted")
            except pyarrow.ArrowException as error:
                print("interrupted" if "KeyboardInterrupt" in str(error) else error)
        # Nothing works on.
        while True:
            used = time.process_time()
            time.sleep(0.3)
            if time.process_time() - used < 0.03:
                break
        print(lake.sql("FROM events").fetchall())
    """
    assert place.run(code) == ["interrupted"] * 7 + ["[]"]


def test_a_fork_refuses_the_parents_lake_and_leaves_it_unharmed(lake, place):
    code = """
        import asyncio, os, sys
        lake = open_lake()
        keeper, result, feed, tx = lake.maintain(), lake.sql("FROM events"), lake.follow("events"), lake.transaction()
        tx.append("events", [{"id": n} for n in range(2000)])
        if os.fork() == 0:
            uses = [result.fetchall, feed.__next__, tx.commit, lake.metrics, lake.session, keeper.shutdown, open_lake]
            for use in [*uses, lambda: lake.sql("SELECT 1"), lambda: lake.append("events", [{"id": -1}])]:
                try:
                    use()
                except rowlake.InterfaceError as error:
                    print("fork" in str(error))
            tx.rollback()
            lake.close()
            del lake, keeper, result, feed, tx, uses
            sys.exit()
        print(os.wait()[1])
        tx.commit()
        print(lake.sql("SELECT count(*), sum(id) FROM events").fetchall(), lake.verify(deep=True))
    """
    assert place.run(code) == ["True"] * 9 + ["0", "[(2000, 1999000)] []"]


def test_forks_open_their_own_lakes_once_the_parents_is_closed(place):
    code = """
        import asyncio, multiprocessing
        deep = "SELECT value" + " + value" * 100 + " FROM range(2)"
        async def ask():
            async with rowlake.aio.temporary() as lake:
                return await (await lake.sql(deep)).fetchall()
        def work(n):
            with open_lake() as lake:
                lake.append("t", [{"n": n}])
            return asyncio.run(ask())
        with open_lake() as lake:
            lake.sql("CREATE TABLE t (n INT, id UUID DEFAULT uuid())")
        work(0)
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            print(pool.map(work, [1, 2], chunksize=1) == [[(0,), (101,)]] * 2)
        print(open_lake().sql("SELECT count(DISTINCT id) FROM t").fetchall())
    """
    assert place.run(code) == ["True", "[(3,)]"]


def test_leaving_with_everything_open_loses_nothing(place, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    code = f"""
        import threading, numpy, pyarrow
        lake, other = open_lake(), rowlake.temporary()
        lake.sql("CREATE TABLE t (n BIGINT)")
        keeper, feed, tx, session = lake.maintain(), lake.follow("t"), lake.transaction(), lake.session()
        session.sql("CREATE TEMP TABLE mine AS SELECT 1")
        tx.append("t", pyarrow.table({{"n": numpy.arange(5000)}}))
        half_read = lake.sql("FROM f", tables={{"f": pyarrow.table({{"n": numpy.arange(3000000)}})}})
        half_read.fetchone()
        threading.Thread(target=lake.sql({ENDLESS!r}).fetchall, daemon=True).start()
        for n in range(20):
            lake.append("t", [{{"n": n}}])
    """
    assert place.run(code) == []
    assert [*tmp_path.rglob("*-wal"), *tmp_path.rglob("*.parquet"), *(tmp_path / "scratch").rglob("*.sqlite")] == []
    with place.open() as lake:
        assert lake.sql("SELECT count(*), sum(n) FROM t").fetchall() == [(20, 190)]


def test_leaving_while_daemon_threads_convert_values(place):
    code = """
        import threading, time, uuid
        lake = open_lake()
        lake.sql("CREATE TABLE t (id UUID)")
        result = lake.sql("SELECT uuid()::UUID FROM range(1000000000)")
        def repeat(work):
            while True:
                work()
        for work in [
            lambda: result.fetchmany(10000),
            lambda: lake.append("t", [{"id": uuid.uuid4()}]),
            lambda: lake.append("t", ({"id": uuid.uuid4()} for _ in range(1000000000))),
        ]:
            threading.Thread(target=repeat, args=[work], daemon=True).start()
        time.sleep(0.5)
    """
    assert place.run(code) == []


def test_an_acknowledged_write_survives_a_kill(lake, place):
    code = """
        lake = open_lake()
        for id in range(10**9):
            lake.append("events", [{"id": id}])
            print(id, flush=True)
    """
    with subprocess.Popen(place.script(code), stdout=subprocess.PIPE, text=True) as writer:
        acknowledged = [(int(writer.stdout.readline()),) for _ in range(30)]
        writer.send_signal(signal.SIGKILL)
    assert lake.sql("SELECT id FROM events ORDER BY id LIMIT 30").fetchall() == acknowledged


def test_a_lake_is_open_for_as_long_as_something_needs_it(place):
    code = """
        import gc
        result = open_lake().sql("CREATE TABLE t AS FROM range(100); SELECT sum(value) FROM t")
        gc.collect()
        print(result.fetchall())
    """
    assert place.run(code) == ["[(4950,)]"]
