"""What the routes of the panel and the sidebar share. They take a run's name, and never a path."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from aiohttp import web

from ...runs.browsing.access import DAMAGE, find_preview, find_run
from ...runs.browsing.locks import InUse
from ...runs.folder import RunFolder
from ...sampling.media import MEDIA_TYPES


async def requested_run(request: web.Request) -> RunFolder:
    return await named_run(request.query.get("run", ""))


async def named_run(name: str) -> RunFolder:
    folder = await asyncio.to_thread(find_run, name)
    if folder is None:
        raise web.HTTPNotFound(text="There is no such run. It may have been deleted.")
    return folder


async def requested_preview(request: web.Request) -> Path:
    folder = await requested_run(request)
    path = await asyncio.to_thread(find_preview, folder, request.query.get("file", ""))
    if path is None or path.suffix not in MEDIA_TYPES:
        raise web.HTTPNotFound(text="There is no such preview.")
    return path


async def on_disk[Value](work: Callable[..., Value], *arguments: object) -> Value:
    """Does the work in a thread. If the run's files do not allow it, the reply says why."""
    try:
        return await asyncio.to_thread(work, *arguments)
    except InUse as error:
        raise web.HTTPConflict(text=str(error)) from None
    except DAMAGE as error:
        raise web.HTTPUnprocessableEntity(text=f"The run's files are damaged or in use: {error}") from None


def json_reply(value: object) -> web.Response:
    """Dataclasses may be among the values."""
    dumps = partial(json.dumps, default=asdict, separators=(",", ":"))
    reply = web.json_response(value, dumps=dumps, headers={"Cache-Control": "no-store"})
    reply.enable_compression()
    return reply
