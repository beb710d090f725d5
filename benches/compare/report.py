"""The figures of a run, as a table."""

from dataclasses import dataclass

HEADER = "| Workload | Catalog | Rowlake | Against | Ratio | Target | Holds |\n|---|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Figure:
    workload: str
    ours: str
    against: str
    ratio: str
    target: str
    holds: bool | None

    def line(self, catalog: str) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[self.holds]
        cells = [self.workload, catalog, self.ours, self.against, self.ratio, self.target, verdict]
        return f"| {' | '.join(cells)} |"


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
