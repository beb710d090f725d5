"""What a peer's process needs to answer the requests of `benches/worker`. It imports only the standard library."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

Rows = list[list[str]]


@dataclass
class Reply:
    seconds: list[float] = field(default_factory=list)
    answers: list[Rows] = field(default_factory=list)
    failures: int = 0

    def time(self, work: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        outcome = work()
        self.seconds.append(time.perf_counter() - started)
        return outcome

    def answer(self, rows: Iterable[Iterable[object]]) -> None:
        self.answers.append([["" if value is None else str(value) for value in row] for row in rows])


def serve(peer: object) -> None:
    """Each public method is a request."""
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(asdict(getattr(peer, request.pop("do"))(**request))), flush=True)
