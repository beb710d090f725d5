"""A cluster whose processes share this machine, beside one node."""

import statistics
from collections.abc import Iterator
from functools import partial

from . import tpch
from .engines import Bench, Engine, Place, check_equal, in_turns
from .report import Figure, faster, within


def on_cluster(bench: Bench, place: Place, executors: int) -> Engine:
    """A client of a new cluster, each of whose executors has one thread."""
    scheduler = bench.rowlake().ask("node", scheduler=None).answers[0][0][0]
    for _ in range(executors):
        bench.rowlake().ask("node", scheduler=scheduler)
    client = bench.rowlake(place)
    client.ask("use_cluster", scheduler=scheduler)
    return client


def cluster(bench: Bench) -> Iterator[Figure]:
    place, node, _ = tpch.loaded(bench, bench.rowlake)
    engines = [node, on_cluster(bench, place, 2), on_cluster(bench, place, 1)]

    def compared(name: str, alone: float, two: float, one: float) -> Iterator[Figure]:
        yield within(f"{name}, two executors", two, "one node", alone, None)
        yield faster(f"{name}, two executors", two, "one executor", one, None)

    def timed(*statements: str) -> list[float]:
        """The first is timed, and the last one's answer checked."""
        expected = node.run(*statements).answers[-1]

        def turn(engine: Engine, _: int) -> list[float]:
            reply = engine.run(*statements)
            check_equal(statements[-1], reply.answers[-1], expected)
            return reply.seconds[:1]

        return in_turns(3, *(partial(turn, engine) for engine in engines))

    yield from compared(
        "TPC-H scale 1, geometric mean", *map(statistics.geometric_mean, tpch.time_queries("tpch", engines))
    )
    yield from compared("A query of 25 rows", *timed("SELECT max(n_name) FROM nation"))

    node.run("CREATE TABLE scattered PARTITIONED BY (k) AS SELECT value % 5000 AS k, value FROM range(50000)")
    yield from compared("A sum over 5,000 small files", *timed("SELECT sum(value) FROM scattered"))

    node.run("CALL set_option('target_file_size', '64MB')")
    copy = "CREATE OR REPLACE TABLE copied AS FROM orders", "SELECT count(*), sum(o_totalprice) FROM copied"
    yield from compared("CREATE TABLE AS of 1.5 million rows", *timed(*copy))
