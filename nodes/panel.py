"""The routes behind Train LoRA's panel. A name from a request is only ever looked up among the run folders."""

import asyncio
from collections.abc import Hashable
from functools import lru_cache

from aiohttp import web

from ..runs import live, metrics
from ..runs.folder import RunFolder, file_name
from ..runs.store import RunStore

routes = web.RouteTableDef()


@routes.get("/graft/run")
async def run(request: web.Request) -> web.Response:
    query = request.query
    update = await asyncio.to_thread(run_update, query.get("name"), query.get("node"), query.get("cursor", ""))
    return web.json_response(update)


@routes.get("/graft/preview")
async def preview(request: web.Request) -> web.FileResponse:
    try:
        folder = RunStore().named(request.query.get("run", ""))
    except ValueError:
        raise web.HTTPNotFound from None
    for path in folder.previews.glob("*"):
        if path.name == request.query.get("file") and path.suffix in (".png", ".webp") and not path.is_symlink():
            return web.FileResponse(path, headers={"Content-Type": f"image/{path.suffix[1:]}"})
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


def run_update(name: str | None, node: str | None, cursor: str) -> dict[str, object]:
    """What has happened since the update that gave this cursor. With `fresh`, the records start from the first."""
    folder = _find_run(name, node)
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


def _find_run(name: str | None, node: str | None) -> RunFolder | None:
    """The latest run under the node's `name`, or, if another node gives the name, the node's own latest."""
    store = RunStore()
    try:
        if name is None:
            return store.named(live.LATEST.get(node, ""))
        return next(iter(store.under(file_name(name))), None)
    except ValueError:
        return None


@lru_cache(8)  # it reads all the metrics, and the panel asks every second
def _best_checkpoint(folder: RunFolder, cache_key: Hashable) -> int | None:
    return metrics.best_checkpoint(folder, metrics.read_records(folder))
