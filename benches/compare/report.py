"""The figures of a run as a table, and saving them in the docs."""

import pathlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

CATALOGS = ["SQLite", "PostgreSQL"]
COLUMNS = ["Benchmark", "Workload", "Catalog", "Rowlake", "Against", "Ratio", "Target", "Holds"]
RESULTS = pathlib.Path("docs/results.md")

# The short table, which these pages take from the full one.
HEADLINE_PAGES = [pathlib.Path("README.md"), pathlib.Path("docs/performance.md")]
HEADLINE_COLUMNS = ["Workload", *(column for catalog in CATALOGS for column in (f"On {catalog}", "Speedup"))]
# Each row's label, with the workload whose comparison with DuckDB it shows.
HEADLINES = {
    "A durable one-row `INSERT`": "One-row INSERT as text",
    "One-row appends from 64 tasks": "Appends from 64 tasks",
    "One-row `INSERT`s from 8 processes": "INSERTs from 8 processes",
    "A one-row `UPDATE`": "One-row UPDATE in a file of 73,246 rows",
    "A one-row upsert in 10 million rows, against `MERGE`": "One-row upsert in 10 million rows",
    "A warm aggregate over 100,000 inlined rows": "Aggregate over 100,000 inlined rows, warm",
    "A warm point query on 100,000 files": "Point query on 100,000 files, warm",
    "TPC-H scale 1, geometric mean": "TPC-H scale 1, geometric mean",
    "The same with 1% of the rows deleted": "TPC-H scale 1 with 1% deleted",
}

# The second short table: against databases on storage of their own, with a SQLite catalog.
PEERS = ["DuckDB's own file", "chdb"]
PEER_COLUMNS = ["On 10 million events", "Rowlake", *PEERS]
AGAINST_PEERS = {
    "A dashboard's 12 queries, geometric mean": "12 queries on 10,000,000 events, geometric mean",
    "A row by its key, the first time": "A row by its key, from pages that are not decoded yet",
    "A row by its key, warm": "A row by its key, warm",
    "Loading from CSV": "Loading 10,000,000 events from CSV",
}

# A cell for each of `COLUMNS`.
Row = dict[str, str]


@dataclass(frozen=True)
class Figure:
    workload: str
    ours: str
    against: str
    ratio: str
    target: str
    holds: bool | None

    def row(self, benchmark: str, catalog: str) -> Row:
        verdict = {True: "yes", False: "**no**", None: ""}[self.holds]
        cells = [benchmark, self.workload, catalog, self.ours, self.against, self.ratio, self.target, verdict]
        return dict(zip(COLUMNS, cells, strict=True))


def short(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.5 else f"{number:#.3g}".rstrip(".")


def spell(amount: float, unit: str) -> str:
    if unit != "s":
        return f"{short(amount)} {unit}"
    return f"{short(amount)} s" if amount >= 1 else f"{short(amount * 1e3)} ms"


def faster(workload: str, ours: float, peer: str, theirs: float, target: float | None, unit: str = "s") -> Figure:
    """Ours should be at least `target` times as fast. The amounts are seconds, or else rates."""
    ratio = theirs / ours if unit == "s" else ours / theirs
    aim, holds = (f"at least {target}x", ratio >= target) if target else ("", None)
    return Figure(workload, spell(ours, unit), f"{peer} {spell(theirs, unit)}", f"{short(ratio)}x as fast", aim, holds)


def within(workload: str, ours: float, base: str, theirs: float, target: float | None, unit: str = "s") -> Figure:
    """Ours should be at most `target` times as much."""
    ratio, against = ours / theirs, f"{base} {spell(theirs, unit)}"
    aim, holds = (f"at most {target}x", ratio <= target) if target else ("", None)
    return Figure(workload, spell(ours, unit), against, f"{short(ratio)}x as much", aim, holds)


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def header(columns: Sequence[str]) -> str:
    return f"{line(columns)}\n{'|---' * len(columns)}|"


def find_table(page: pathlib.Path, columns: Sequence[str]) -> re.Match[str]:
    """The page's table with these columns. Its first group is the lines below the header."""
    found = re.search(rf"{re.escape(header(columns))}\n((?:\|.*\n)*)", page.read_text())
    if not found:
        raise RuntimeError(f"{page} has no table with the header {line(columns)}")
    return found


def write_table(page: pathlib.Path, columns: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    table, lines = find_table(page, columns), "".join(f"{line(row)}\n" for row in rows)
    page.write_text(table.string[: table.start(1)] + lines + table.string[table.end(1) :])


def saved() -> list[Row]:
    lines = find_table(RESULTS, COLUMNS)[1].splitlines()
    return [dict(zip(COLUMNS, map(str.strip, text.split("|")[1:-1]), strict=True)) for text in lines]


def headline(rows: Sequence[Row], workload: str, catalog: str) -> list[str]:
    for row in rows:
        if (row["Workload"], row["Catalog"]) == (workload, catalog) and row["Against"].startswith("DuckDB"):
            return [row["Rowlake"], row["Ratio"].removesuffix(" as fast")]
    return ["", ""]


def beside_peers(rows: Sequence[Row], workload: str) -> list[str]:
    own = [row for row in rows if (row["Workload"], row["Catalog"]) == (workload, CATALOGS[0])]
    theirs = [
        [row["Against"].removeprefix(peer).strip() for row in own if row["Against"].startswith(peer)] for peer in PEERS
    ]
    return ["".join(cells[:1]) for cells in ([row["Rowlake"] for row in own], *theirs)]


def save(new: Sequence[Row], benchmarks: Sequence[str]) -> None:
    """Replaces the saved rows of each benchmark and catalog that `new` has. `benchmarks` lists all, in the table's order."""

    def run(row: Row) -> tuple[int, int]:
        return benchmarks.index(row["Benchmark"]), CATALOGS.index(row["Catalog"])

    replaced = {*map(run, new)}
    kept = [row for row in saved() if row["Benchmark"] in benchmarks and run(row) not in replaced]
    rows = sorted([*kept, *new], key=run)
    write_table(RESULTS, COLUMNS, (row.values() for row in rows))
    headlines = [
        [label, *(cell for catalog in CATALOGS for cell in headline(rows, workload, catalog))]
        for label, workload in HEADLINES.items()
    ]
    for page in HEADLINE_PAGES:
        write_table(page, HEADLINE_COLUMNS, headlines)
        write_table(page, PEER_COLUMNS, ([label, *beside_peers(rows, name)] for label, name in AGAINST_PEERS.items()))
