"""Follows one run: its state, its new metrics and its previews, and the panel's buttons."""

import asyncio
from dataclasses import asdict

from aiohttp import web

from ...runs import live
from ...runs.browsing.access import DAMAGE, find_run, is_browsable
from ...runs.browsing.progress import current_progress, read_whole
from ...runs.browsing.records import Cursor, read_from, thinned
from ...runs.browsing.status import Status, status_of
from ...runs.folder import RunFolder, file_name
from ...runs.pairs import latest_expert_run, run_of_expert
from ...runs.store import RunStore
from ...sampling.media import MEDIA_TYPES
from .common import json_reply, requested_preview

routes = web.RouteTableDef()


@routes.get("/graft/run")
async def run(request: web.Request) -> web.Response:
    query = request.query
    if "run" in query:
        folder = await asyncio.to_thread(find_run, query["run"])
    else:
        folder = await asyncio.to_thread(run_of_node, query.get("name"), query.get("node"), query.get("expert"))
    return json_reply(await asyncio.to_thread(run_update, folder, query.get("cursor", "")))


@routes.get("/graft/preview")
async def preview(request: web.Request) -> web.FileResponse:
    path = await requested_preview(request)
    # A run that is trained again draws other previews under the same names.
    return web.FileResponse(path, headers={"Content-Type": MEDIA_TYPES[path.suffix], "Cache-Control": "no-cache"})


@routes.post("/graft/press")
async def press(request: web.Request) -> web.Response:
    running = live.RUNNING.get(request.query.get("run", ""))
    if running is None:
        raise web.HTTPNotFound(text="The run is not training here.")
    for button in running.offered:
        if button == request.query.get("button"):
            running.pressed.add(button)
            return web.Response(status=204)
    raise web.HTTPNotFound(text="The run has no such button.")


def run_update(folder: RunFolder | None, cursor: str = "") -> dict[str, object]:
    """The run's status, and its records since the update that gave this cursor. With `fresh`, they are all of them."""
    update: dict[str, object] = {"run": None, "fresh": True, "records": [], "any_open": bool(live.RUNNING)}
    if folder is None:
        return update
    try:
        start = Cursor.parse(cursor)
        fresh = not start.is_within(folder.metrics)
        records, end = read_whole(folder) if fresh else read_from(folder.metrics, start.offset)
        status = status_of(folder, current_progress(folder))
        return update | asdict(status) | {"fresh": fresh, "records": thinned(records, status.step), "cursor": str(end)}
    except DAMAGE as error:
        return update | asdict(Status(folder.name, "damaged", error=str(error)))


def run_of_node(name: str | None, node: str | None = None, expert: str | None = None) -> RunFolder | None:
    """The latest run under the node's `name`, or, if another node gives the name, the node's own latest.

    A node with two experts gives `expert`: "high noise", "low noise" or "latest".
    """
    try:
        if name is None:
            folder = find_run(live.LATEST.get(node, ""))
        elif expert:
            folder = latest_expert_run(name)
        else:
            folder = next(iter(RunStore().under(file_name(name))), None)
        if folder and expert and expert != "latest":
            folder = run_of_expert(folder, expert)
    except DAMAGE:
        return None
    return folder if folder and is_browsable(folder) else None
