"""A web service that ingests events, and serves a dashboard's query over them.

pip install ./python fastapi uvicorn
uvicorn --app-dir examples dashboard:app
curl localhost:8000/events --json '[{"id": 1, "at": "2026-07-01T12:00:00Z", "user": 7, "kind": "view"}]'
curl 'localhost:8000/dashboard?hours=24'
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Annotated, Any

import rowlake
from fastapi import FastAPI, HTTPException, Query, Request
from pydantic import AwareDatetime, BaseModel

CREATE = 'CREATE TABLE IF NOT EXISTS events (id BIGINT PRIMARY KEY, "at" TIMESTAMPTZ, "user" BIGINT, kind VARCHAR)'
DASHBOARD = """
    SELECT date_trunc('hour', "at") AS hour, kind, count(*) AS events, count(DISTINCT "user") AS users
    FROM events WHERE "at" > now() - $1 AND ($2 IS NULL OR kind = $2)
    GROUP BY ALL ORDER BY ALL
"""


class Event(BaseModel):
    id: int
    at: AwareDatetime
    user: int
    kind: str


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, rowlake.aio.Lake]]:
    # Each worker process opens the lake here, after any fork. Of their schedulers one works at a time.
    async with rowlake.aio.open(os.environ.get("ROWLAKE_LAKE", "lake.sqlite")) as lake, lake.maintain():
        await lake.sql(CREATE)
        yield {"lake": lake}


app = FastAPI(lifespan=lifespan)


@app.post("/events")
async def ingest(request: Request, events: list[Event]) -> dict[str, int]:
    """Answers once the events are durable. Concurrent requests share commits, and an event that comes again is left out."""
    lake: rowlake.aio.Lake = request.state.lake
    try:
        return {"snapshot": await lake.upsert("events", [event.model_dump() for event in events], on_conflict="keep")}
    except rowlake.DataError as error:
        raise HTTPException(422, str(error)) from error


@app.get("/dashboard")
async def dashboard(
    request: Request, hours: Annotated[int, Query(gt=0, le=100_000)] = 24, kind: str | None = None
) -> list[dict[str, Any]]:
    """The events and the users of each recent hour, with every event that has been acknowledged."""
    lake: rowlake.aio.Lake = request.state.lake
    result = await lake.sql(DASHBOARD, [timedelta(hours=hours), kind])
    return [dict(zip(result.columns, row, strict=True)) for row in await result.fetchall()]
