#!/usr/bin/env python3
"""The notes of tenants, sharded over PostgreSQL servers. One of these runs beside each server.

A tenant's number is its position. PGHOST and its like say where the server is.
"""

import asyncio
import os
import signal
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from aiohttp import ClientError, ClientSession, ClientTimeout, web
from psycopg import AsyncConnection
from psycopg_pool import AsyncConnectionPool

Database = AsyncConnection[tuple[Any, ...]]
Call = dict[str, Any]

# Requests share the first lock, so a freeze can outlast them. Hooks take turns at the second.
GATE, HOOKS = 1, 2
pool = AsyncConnectionPool[Database](open=False, max_size=16)
jobs: dict[str, asyncio.Task[None]] = {}
fetched = WeakKeyDictionary[Any, int]()  # bytes, by job
turn = asyncio.Lock()  # so that jobs which wait hold no connection
node, sequence = "", 0


def multirange(ranges: list[dict[str, str]]) -> str:
    return "{" + ",".join(f"[{int(r['start'])},{int(r['end']) + 1})" for r in ranges) + "}"


async def notes(request: web.Request) -> web.Response:
    tenant, note, body = int(request.match_info["tenant"]), request.match_info.get("id"), None
    if request.method == "PUT":
        body = await request.text()
    async with pool.connection() as db:
        await db.execute("SELECT pg_advisory_xact_lock_shared(%s)", [GATE])
        gate = await db.execute("SELECT FROM gate WHERE serving @> %s::numeric", [tenant])
        if not gate.rowcount:
            raise web.HTTPMisdirectedRequest(text="not served here: look the owner up again")
        if note is None:
            query = "SELECT id, body FROM notes WHERE tenant = %s AND body IS NOT NULL"
            return web.json_response(dict(await (await db.execute(query, [tenant])).fetchall()))
        await upsert(db, "VALUES (%s, %s, %s)", tenant, note, body)
    return web.Response()


async def upsert(db: Database, rows: str, *values: object) -> None:
    update = "ON CONFLICT (tenant, id) DO UPDATE SET body = excluded.body, changed = DEFAULT"
    await db.execute(f"INSERT INTO notes {rows} {update}", values)


async def export(request: web.Request) -> web.StreamResponse:
    """Streams to a peer the rows that transactions from `since` on have written."""
    asked = await request.json()
    async with pool.connection() as db:
        query = "SELECT pg_snapshot_xmin(pg_current_snapshot())::text FROM gate WHERE whole @> %s"
        if not (oldest_running := await (await db.execute(query, [asked["tenants"]])).fetchone()):
            raise web.HTTPMisdirectedRequest(reason="The source lacks these tenants")
        response = web.StreamResponse(headers={"Since": oldest_running[0]})
        await response.prepare(request)
        wanted = "tenant::numeric <@ %(tenants)s::nummultirange AND changed >= %(since)s"
        query = f"COPY (SELECT tenant, id, body FROM notes WHERE {wanted}) TO STDOUT"
        async with db.cursor().copy(query, asked) as out:
            async for chunk in out:
                await response.write(chunk)
    return response


async def fetch(db: Database, peer: Call, tenants: str, since: str) -> str:
    """Takes in a peer's export, and returns where the next one must start."""
    await db.execute("CREATE TEMP TABLE incoming AS SELECT tenant, id, body FROM notes LIMIT 0")
    url, asked = f"http://{peer['address']}/export", {"tenants": tenants, "since": since}
    async with (
        ClientSession(timeout=ClientTimeout(connect=5, sock_read=60)) as http,
        http.post(url, json=asked, raise_for_status=True) as response,
        db.cursor().copy("COPY incoming FROM STDIN") as incoming,
    ):
        async for chunk in response.content.iter_any():
            await incoming.write(chunk)
            fetched[asyncio.current_task()] = response.content.total_bytes
    await upsert(db, "TABLE incoming")
    await db.execute("DROP TABLE incoming")
    return response.headers["Since"]


async def forget_copies(db: Database, tenants: str) -> None:
    await db.execute("UPDATE copies SET tenants = tenants - %s", [tenants])
    await db.execute("DELETE FROM copies WHERE isempty(tenants)")


async def copy(db: Database, tenants: str, peer: Call | None) -> None:
    await release(db, tenants, peer)
    if peer:
        since = await fetch(db, peer, tenants, "0")
        await db.execute("INSERT INTO copies VALUES (%s, %s)", [tenants, since])


async def freeze(db: Database, tenants: str, peer: Call | None) -> None:
    await db.execute("SELECT pg_advisory_xact_lock(%s)", [GATE])
    await db.execute("UPDATE gate SET serving = serving - %s", [tenants])


async def activate(db: Database, tenants: str, peer: Call | None) -> None:
    # A repeated call lacks nothing, so it fetches nothing over the writes taken since the first.
    query = """SELECT lacking::text, (SELECT since::text FROM copies WHERE tenants @> lacking)
               FROM (SELECT %s - whole AS lacking FROM gate) AS it WHERE NOT isempty(lacking)"""
    if peer and (row := await (await db.execute(query, [tenants])).fetchone()):
        await fetch(db, peer, row[0], row[1] or "0")
    await forget_copies(db, tenants)
    await db.execute("UPDATE gate SET serving = serving + %s, whole = whole + %s", [tenants] * 2)


async def release(db: Database, tenants: str, peer: Call | None) -> None:
    await db.execute("DELETE FROM notes WHERE tenant::numeric <@ %s::nummultirange", [tenants])
    await db.execute("UPDATE gate SET whole = whole - %s", [tenants])
    await forget_copies(db, tenants)


async def run(name: str, call: Call) -> None:
    work = {"copy": copy, "freeze": freeze, "activate": activate, "release": release}[name]
    async with turn, pool.connection() as db:
        await db.execute("SELECT pg_advisory_xact_lock(%s)", [HOOKS])
        await work(db, multirange(call["ranges"]), call["peer"])


async def hook(request: web.Request) -> web.Response:
    """Runs each call as one transaction in the background, and answers 202 while that lasts."""
    global sequence
    name, call = request.match_info["hook"], await request.json()
    if call["node"] != node:
        raise web.HTTPMisdirectedRequest(text=f"this is {node}: correct --hooks")
    if call["sequence"] < sequence:
        return web.json_response({"sequence": sequence}, status=409)
    while call["sequence"] > sequence and jobs:
        jobs.popitem()[1].cancel()
    sequence, key = call["sequence"], f"{name} {call['ranges']}"
    job = jobs[key] = jobs.get(key) or asyncio.create_task(run(name, call))
    await asyncio.wait([job], timeout=1)
    if not job.done() or jobs.get(key) is not job:
        return web.json_response({"bytesDone": fetched.get(job, 0)}, status=202)
    if error := jobs.pop(key).exception():
        return web.Response(status=500, text=f"{type(error).__name__}: {error}")
    return web.Response()


async def assignment() -> Any:
    async with ClientSession(raise_for_status=True, timeout=ClientTimeout(5)) as http:
        while True:
            try:
                return await (await http.get(f"{os.environ['AGENT']}/v1/assignment")).json()
            except (ClientError, TimeoutError) as error:
                print(f"waiting for the agent: {error}", flush=True)
                await asyncio.sleep(0.5)


async def listen(variable: str, *routes: web.RouteDef) -> None:
    app, (host, port) = web.Application(), os.environ[variable].rsplit(":", 1)
    app.add_routes(routes)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, host or None, int(port)).start()


async def main() -> None:
    global node, sequence
    await pool.open(wait=True)
    async with pool.connection() as db:
        # The process before this one may have left a commit under way.
        await db.execute("SELECT pg_advisory_xact_lock(%s)", [HOOKS])
        await db.execute(Path(__file__).with_name("schema.sql").read_text())
        assigned = await assignment()
        await db.execute("UPDATE gate SET serving = %s", [multirange(assigned["ranges"])])
    node, sequence = assigned["node"], assigned["sequence"]
    path = r"/tenants/{tenant:\d{1,18}}/notes"
    # Hooks delete data, so they get a port that only the agent can reach.
    await listen("HOOKS", web.post("/{hook:copy|freeze|activate|release}", hook))
    changes = [web.route(method, path + "/{id}", notes) for method in ("PUT", "DELETE")]
    await listen("LISTEN", web.get(path, notes), *changes, web.post("/export", export))
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    await stopped.wait()
    await pool.close()


asyncio.run(main())
