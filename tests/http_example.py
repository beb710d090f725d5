"""Runs the HTTP example as its user would: ingest, the reports, a clean stop and a restart."""

import contextlib
import http.client
import json
import signal
import subprocess
import sys
import tempfile
import urllib.parse
from collections.abc import Iterator


@contextlib.contextmanager
def service(program: str, catalog: str) -> Iterator[http.client.HTTPConnection]:
    with subprocess.Popen([program, catalog, "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield http.client.HTTPConnection(process.stdout.readline().split()[-1])
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=60) == 0


def ask(client: http.client.HTTPConnection, path: str, body: object = None, tag: str = "") -> tuple[int, str, bytes]:
    headers = {"Content-Type": "application/json", "If-None-Match": tag}
    client.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
    reply = client.getresponse()
    return reply.status, reply.getheader("ETag", ""), reply.read()


def event(visitor: str, name: str, ts: str | int, **props: object) -> dict[str, object]:
    return {"visitor": visitor, "name": name, "ts": ts, "props": props}


# In Paris, 29 March 2026 has 23 hours: from 23:00 on the 28th to 22:00 on the 29th, in UTC.
EVENTS = [
    event("ada", "view", "2026-03-28T22:59:59Z", plan="pro"),
    event("ada", "cart", "2026-03-28T23:00:00Z", plan="pro"),
    event("ada", "buy", "2026-03-29T00:30:00+01:00", plan="pro", amount=9.99),
    event("bob", "view", 1774778400000, plan="free"),  # 10:00 on the 29th, in UTC
    event("bob", "cart", "2026-03-29T10:30:00Z", plan="free", amount="unknown"),
    event("bob", "buy", "2026-03-29T11:00:01Z", plan="free", amount=10),
    event("cy", "cart", "2026-03-29T21:59:59Z"),
    event("cy", "view", "2026-03-29T22:00:00Z"),
]
BAD = [
    (event("dee", "view", "yesterday"), "yesterday"),
    ({"name": "view"}, "NOT NULL"),
    ({"visitor": "dee", "name": "view", "colour": "red"}, "colour"),
    ("view", "a struct or a map"),
]


def url(report: str, zone: str = "Europe/Paris", first: int = 28, last: int = 30, **more: str) -> str:
    choice = {"zone": zone, "from": f"2026-03-{first}", "to": f"2026-03-{last}", **more}
    return f"/{report}?{urllib.parse.urlencode(choice)}"


def expect(client: http.client.HTTPConnection, path: str, *rows: list[object]) -> None:
    status, _, body = ask(client, path)
    assert status == 200, body
    assert [[*row.values()] for row in json.loads(body)] == [*rows], (path, body)


def check_reports(client: http.client.HTTPConnection) -> None:
    short_day = ["2026-03-29", 6, 3, 19.99]
    expect(client, url("daily"), ["2026-03-28", 1, 1, 0], short_day, ["2026-03-30", 1, 1, 0])
    expect(client, url("daily", first=29, last=29), short_day)
    expect(client, url("daily", "UTC"), ["2026-03-28", 3, 1, 9.99], ["2026-03-29", 5, 2, 10])
    expect(client, url("daily", plan="free"), ["2026-03-29", 3, 1, 10])
    expect(client, url("daily", plan="' OR ''='"))

    steps = "view,cart,buy"
    expect(client, url("funnel", steps=steps), ["view", 3], ["cart", 2], ["buy", 1])
    expect(client, url("funnel", steps=steps, plan="pro"), ["view", 1], ["cart", 1], ["buy", 1])
    expect(client, url("funnel", first=29, last=29, steps=steps), ["view", 1], ["cart", 1], ["buy", 0])
    expect(client, url("funnel", "UTC", first=29, last=29, steps=steps), ["view", 2], ["cart", 1], ["buy", 0])
    for wrong in [url("daily", "Mars/Olympus"), url("daily", last=32), url("funnel", steps="," * 10), "/daily"]:
        assert ask(client, wrong)[0] == 400, wrong


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with service(sys.argv[1], f"{folder}/lake.sqlite") as client:
            status, _, body = ask(client, "/events", [*EVENTS[:2], *(row for row, _ in BAD), *EVENTS[2:-1]])
            reply = json.loads(body)
            assert (status, reply["accepted"]) == (200, len(EVENTS) - 1), reply
            for index, (rejected, (_, naming)) in enumerate(zip(reply["rejected"], BAD, strict=True), start=2):
                assert rejected["index"] == index and naming in rejected["error"], rejected
            _, tag, _ = ask(client, url("daily"))
            assert ask(client, url("daily"), tag=tag)[0] == 304
            assert json.loads(ask(client, "/events", EVENTS[-1:])[2]) == {"accepted": 1, "rejected": []}
            check_reports(client)
            assert ask(client, "/health")[0] == 200
        with service(sys.argv[1], f"{folder}/lake.sqlite") as client:
            assert ask(client, url("daily"), tag=tag)[0] == 200
            check_reports(client)


if __name__ == "__main__":
    main()
