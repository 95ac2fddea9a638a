"""The routes behind Train LoRA's panel. A name from a request is only ever looked up among the run folders."""

import asyncio
from functools import lru_cache
from typing import Any

from aiohttp import web

from ..runs import live, metrics
from ..runs.folder import RunFolder, file_name
from ..runs.store import RunStore

routes = web.RouteTableDef()


def _find(name: str | None, node: str | None) -> RunFolder | None:
    """The latest run under the node's `name`, or, if another node gives the name, the node's own latest."""
    runs = RunStore()
    try:
        return runs.named(live.LATEST.get(node, "")) if name is None else next(iter(runs.under(file_name(name))), None)
    except ValueError:
        return None


@lru_cache(8)
def _best(folder: RunFolder, checkpoints: tuple[Any, ...]) -> int | None:
    return metrics.best_checkpoint(folder, [record for record, _ in metrics.read(folder.metrics)])


def _news(name: str | None, node: str | None, cursor: str) -> dict[str, Any]:
    if (folder := _find(name, node)) is None:
        return {"run": None, "fresh": True, "records": []}
    running, (seen, _, offset) = live.RUNNING.get(folder.name), cursor.rpartition(":")
    token = running.token if running else ""
    fresh = not (running and seen == token and offset.isdecimal())
    start = 0 if fresh else int(offset)
    found = list(metrics.read(folder.metrics, start))
    return {
        "run": folder.name,
        "fresh": fresh,
        "records": [record for record, _ in found],
        "cursor": f"{token}:{found[-1][1] if found else start}",
        "best": _best(folder, (token, *folder.checkpoints())),
        "saved": max(folder.checkpoints(), default=None),
        "offered": running.offered if running else [],
        "pressed": list(running.pressed) if running else [],
    }


@routes.get("/graft/run")
async def run(request: web.Request) -> web.Response:
    query = request.query
    return web.json_response(
        await asyncio.to_thread(_news, query.get("name"), query.get("node"), query.get("cursor", ""))
    )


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
    for command in running.offered if running else ():
        if running and command == request.query.get("button"):
            running.pressed.add(command)
            return web.Response(status=204)
    raise web.HTTPNotFound
