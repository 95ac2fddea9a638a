"""The routes behind Train LoRA's panel. A name from a request is only ever looked up among the run folders."""

import asyncio
from collections.abc import Hashable
from functools import lru_cache

from aiohttp import web

from ..runs import live, metrics
from ..runs.folder import RunFolder, file_name
from ..runs.pairs import latest_expert_run, run_of_expert
from ..runs.store import RunStore
from ..sampling.media import MEDIA_TYPES

routes = web.RouteTableDef()


@routes.get("/graft/run")
async def run(request: web.Request) -> web.Response:
    query = request.query
    update = await asyncio.to_thread(
        run_update, query.get("name"), query.get("node"), query.get("cursor", ""), query.get("expert")
    )
    return web.json_response(update)


@routes.get("/graft/preview")
async def preview(request: web.Request) -> web.FileResponse:
    try:
        folder = RunStore().named(request.query.get("run", ""))
    except ValueError:
        raise web.HTTPNotFound from None
    for path in folder.previews.glob("*"):
        if path.name == request.query.get("file") and path.suffix in MEDIA_TYPES and not path.is_symlink():
            return web.FileResponse(path, headers={"Content-Type": MEDIA_TYPES[path.suffix]})
    raise web.HTTPNotFound


@routes.post("/graft/press")
async def press(request: web.Request) -> web.Response:
    running = live.RUNNING.get(request.query.get("run", ""))
    if running is None:
        raise web.HTTPNotFound
    for button in running.offered:
        if button == request.query.get("button"):
            running.pressed.add(button)
            return web.Response(status=204)
    raise web.HTTPNotFound


def run_update(name: str | None, node: str | None, cursor: str, expert: str | None = None) -> dict[str, object]:
    """What has happened since the update that gave this cursor. With `fresh`, the records start from the first."""
    folder = _find_run(name, node, expert)
    if folder is None:
        return {"run": None, "fresh": True, "records": []}
    running = live.RUNNING.get(folder.name)
    token = running.token if running else ""

    cursor_token, _, cursor_offset = cursor.rpartition(":")
    continues = running is not None and cursor_token == token and cursor_offset.isdecimal()
    offset = int(cursor_offset) if continues else 0
    records = []
    for record, end in metrics.read(folder.metrics, offset):
        records.append(record)
        offset = end

    steps = tuple(folder.checkpoints())
    return {
        "run": folder.name,
        "fresh": not continues,
        "records": records,
        "cursor": f"{token}:{offset}",
        "best": _best_checkpoint(folder, cache_key=(token, steps)),
        "saved": max(steps, default=None),
        "offered": running.offered if running else [],
        "pressed": list(running.pressed) if running else [],
    }


def _find_run(name: str | None, node: str | None, expert: str | None) -> RunFolder | None:
    """The latest run under the node's `name`, or, if another node gives the name, the node's own latest.

    A node with two experts gives `expert`: "high noise", "low noise" or "latest".
    """
    store = RunStore()
    try:
        if name is None:
            latest: RunFolder | None = store.named(live.LATEST.get(node, ""))
        elif expert:
            latest = latest_expert_run(name)
        else:
            latest = next(iter(store.under(file_name(name))), None)
        return run_of_expert(latest, expert) if latest and expert and expert != "latest" else latest
    except ValueError:
        return None


@lru_cache(8)  # it reads all the metrics, and the panel asks every second
def _best_checkpoint(folder: RunFolder, cache_key: Hashable) -> int | None:
    return metrics.best_checkpoint(folder, metrics.read_records(folder))
