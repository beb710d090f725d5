"""Runs the workloads that are named, or all, and prints a table. `benches/run` sets up what this needs."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

from . import (
    cluster,
    dashboard,
    events,
    growth,
    inlined,
    loads,
    python,
    remote,
    report,
    tenfold,
    tpcds,
    tpch,
    upserts,
    views,
    writes,
)
from .engines import Bench

WORKLOADS: dict[str, Callable[..., Iterator[report.Figure]]] = {
    "insert": writes.insert,
    "tasks": writes.tasks,
    "processes": writes.processes,
    "update": writes.update,
    "upsert": upserts.one_row,
    "by-key": upserts.by_key,
    "upsert-tasks": upserts.tasks,
    "python": python.python,
    "inlined": inlined.inlined,
    "files": growth.files,
    "tpch": tpch.queries,
    "tpcds": tpcds.queries,
    "deletes": tpch.deletes,
    "loading": tpch.loading,
    "events": events.events,
    "dashboard": dashboard.dashboard,
    "views": views.views,
    "loads": loads.loads,
    "remote": remote.remote,
    "snapshots": growth.snapshots,
    "history": growth.history,
    "updater": growth.updater,
    "tables": growth.tables,
    "million-files": growth.million_files,
    "scale-ten": tpch.scale_ten,
    "small-memory": tpch.small_memory,
    "cluster": cluster.cluster,
    "tenfold": tenfold.tenfold,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--catalog", choices=report.CATALOGS, help="only this one")
    parser.add_argument("--save", action="store_true", help=f"put the figures in {report.RESULTS} and the short tables")
    parser.add_argument(
        "--events",
        type=int,
        metavar="COUNT",
        help="how many events a workload has, in place of 10 million",
    )
    parser.add_argument("--scale", type=float, help="the scale of tpcds, in place of 1")
    arguments = parser.parse_args()
    if arguments.events:
        for name in ("events", "dashboard", "loads", "remote", "python", "views"):
            WORKLOADS[name] = partial(WORKLOADS[name], count=arguments.events)
    if arguments.scale:
        WORKLOADS["tpcds"] = partial(tpcds.queries, scale=arguments.scale)
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}; there are {', '.join(WORKLOADS)}")
    print(report.header(report.COLUMNS))
    for name in arguments.workloads or WORKLOADS:
        for catalog in [arguments.catalog] if arguments.catalog else report.CATALOGS:
            rows = []
            with Bench(catalog) as bench:
                for figure in WORKLOADS[name](bench):
                    rows.append(figure.row(name, catalog))
                    print(report.line(rows[-1].values()), flush=True)
            # Saved as each ends, so that a later failure loses none of them.
            if arguments.save:
                report.save(rows, [*WORKLOADS])


main()
