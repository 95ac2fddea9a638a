"""Lists, describes and compares runs for the sidebar, and cleans them up."""

import asyncio

from aiohttp import web

from ...runs import live
from ...runs.browsing import cleanup
from ...runs.browsing.access import run_folders
from ...runs.browsing.details import details_of
from ...runs.browsing.facts import facts_of, saved_workflow
from ...runs.browsing.listing import summaries
from ...runs.browsing.progress import current_progress
from ...runs.browsing.words import Difference, differences
from ...runs.folder import RunFolder
from ...runs.thumbnails import icon
from .common import json_reply, named_run, on_disk, requested_preview, requested_run

_MOST_COMPARED = 8  # as in web/sidebar/run-list.js

routes = web.RouteTableDef()


@routes.get("/graft/runs")
async def runs(request: web.Request) -> web.Response:
    """With `active`, only the runs that are training here, and those named by `run`."""
    names = {*request.query.getall("run", []), *live.RUNNING} if "active" in request.query else None
    return json_reply(await asyncio.to_thread(lambda: summaries(run_folders(names))))


@routes.get("/graft/thumbnail")
async def thumbnail(request: web.Request) -> web.Response:
    content = await on_disk(icon, await requested_preview(request))
    # The sidebar puts the run's time into the address, so a new picture has a new one.
    return web.Response(body=content, content_type="image/webp", headers={"Cache-Control": "private, max-age=86400"})


@routes.get("/graft/details")
async def details(request: web.Request) -> web.Response:
    folder = await requested_run(request)
    return json_reply(await on_disk(lambda: details_of(folder, current_progress(folder))))


@routes.get("/graft/differences")
async def compare(request: web.Request) -> web.Response:
    names = request.query.getall("run", [])
    if not 2 <= len(names) <= _MOST_COMPARED:
        raise web.HTTPBadRequest(text=f"Name 2 to {_MOST_COMPARED} runs.")
    return json_reply(await on_disk(_differences, [await named_run(name) for name in names]))


@routes.get("/graft/workflow")
async def workflow(request: web.Request) -> web.Response:
    return json_reply(await on_disk(saved_workflow, await requested_run(request)))


@routes.post("/graft/free")
async def free(request: web.Request) -> web.Response:
    return json_reply({"freed": await on_disk(cleanup.free_resume_state, await requested_run(request))})


@routes.post("/graft/delete")
async def delete(request: web.Request) -> web.Response:
    await on_disk(cleanup.delete_run, await requested_run(request))
    return web.Response(status=204)


def _differences(folders: list[RunFolder]) -> list[Difference]:
    return differences([facts_of(folder, current_progress(folder)) for folder in folders])
