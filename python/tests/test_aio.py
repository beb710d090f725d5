"""The API for asyncio."""

import asyncio
import inspect
import threading

import pandas
import pytest
import rowlake

ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000)"


@pytest.fixture
def run(lake, place):
    """Runs a coroutine function of a lake."""

    async def main(test):
        async with place.open_aio() as opened:
            await asyncio.wait_for(test(opened), 120)

    return lambda test: asyncio.run(main(test))


@pytest.mark.parametrize("name", ["Lake", "Session", "Transaction", "Result", "Stream", "Keeper"])
def test_both_styles_have_the_same_documented_methods(name):
    def methods(owner):
        found = {name: method for name, method in inspect.getmembers(owner, callable) if not name.startswith("_")}
        assert all(method.__doc__ for method in found.values())
        return {name: inspect.signature(method).parameters for name, method in found.items()}

    assert methods(getattr(rowlake, name)) == methods(getattr(rowlake.aio, name)) != {}


def test_sql_transactions_and_results(run):
    async def test(lake):
        async with lake.maintain(), lake.transaction() as tx:
            await tx.append("events", pandas.DataFrame({"id": [1, 2]}))
            await tx.sql("DELETE FROM events WHERE id = $1", [2])
        with pytest.raises(rowlake.IntegrityError):
            async with lake.transaction() as tx:
                await tx.append("events", [{"id": 3}])
                await tx.append("events", [{"id": 1}])
        result = await lake.sql("FROM events JOIN f USING (id)", tables={"f": [{"id": 1}, {"id": 3}]})
        assert [row async for row in result] == [(1, "view")]
        assert [len(batch) async for batch in result.batches()] == [len(await result.df())] == [1]
        past = await lake.at(1)
        assert await (await past.sql("FROM events")).fetchall() == []

    run(test)


def test_tasks_share_commits(run):
    async def test(lake):
        await lake.sql("CREATE TABLE log (n INT)")
        await asyncio.gather(*(lake.append("log", [{"n": n}]) for n in range(500)))
        assert await (await lake.sql("SELECT count(*), count(DISTINCT n) FROM log")).fetchone() == (500, 500)
        assert lake.metrics()["largest_group"] > 1

    run(test)


def test_a_producers_writes_keep_their_order_however_long_their_rows_take(run):
    async def test(lake):
        later_has_begun = threading.Event()

        def slowly(row):
            later_has_begun.wait(60)
            yield row

        async def send(*batches):
            later_has_begun.clear()
            first = (await lake.producers()).get("feed", -1) + 1
            writes = [lake.append_once("feed", first + n, "events", rows) for n, rows in enumerate(batches)]
            asyncio.get_running_loop().call_later(0.3, later_has_begun.set)
            return await asyncio.gather(*writes, return_exceptions=True)

        snapshots = await send(slowly({"id": 0}), *([{"id": n}] for n in range(1, 30)))
        assert snapshots == sorted(set(snapshots))
        failed = await send(slowly({"id": "x"}), [{"id": 31}])
        assert [type(error) for error in failed] == [rowlake.InvalidDataError, rowlake.ConflictError]
        assert await lake.producers() == {"feed": 29}

    run(test)


def test_the_loop_runs_during_a_query_and_can_cancel_it(run, place):
    async def test(_):
        async with place.open_aio(concurrency=1) as lake:
            result = await lake.sql(ENDLESS)
            for work in result.fetchall(), result.arrow(), lake.sql(f"INSERT INTO events (id) {ENDLESS}"):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(work, 0.2)
            with pytest.raises(rowlake.CancelledError):
                await result.fetchall()
            # It would wait for its turn for ever, had one of those gone on.
            assert await (await lake.sql("SELECT count(id) FROM events")).fetchall() == [(0,)]

    run(test)


def test_a_cancelled_wait_for_changes_loses_none(run):
    async def test(lake):
        async def write():
            for id in range(40):
                await lake.append("events", [{"id": id}])

        async with await lake.follow("events") as feed:
            writer, seen = asyncio.create_task(write()), []
            while len(seen) < 40:
                waiting = asyncio.create_task(anext(feed))
                await asyncio.sleep(0.001)
                if not waiting.cancel():
                    seen += [row[3] for row in waiting.result().fetchall()]
            await writer
            assert (seen, await feed.poll(0)) == (list(range(40)), None)

    run(test)
