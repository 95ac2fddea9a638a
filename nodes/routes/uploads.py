"""Takes uploads into datasets. docs/uploads.md lists the routes."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field

from ...dataset.sources.roots import Roots
from ...dataset.uploads.outcome import Outcome, Refused, why_failed
from ...dataset.uploads.target import find_target
from ...dataset.uploads.upload import Upload
from ...host import folders
from .common import json_reply

IDLE_SECONDS = 120  # without a byte, after which the browser is taken to be gone
_WRITE_BYTES = 2**20
_REPLY_SECONDS = 0.5  # `finish` answers by then, since proxies cut off a request that takes long
_KEPT_SECONDS = 600  # for which an outcome can still be asked for

routes = web.RouteTableDef()


class _Announcement(BaseModel):
    folder: str
    files: list[tuple[str, Annotated[int, Field(ge=0)]]]  # paths and sizes
    language: str = ""


class _Running:
    """An upload that finishes by itself if its browser goes away."""

    def __init__(self, upload: Upload) -> None:
        self.id = uuid.uuid4().hex
        self.upload = upload
        self._finishing: asyncio.Future[Outcome] | None = None
        self._timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.finish)

    def keep_waiting(self) -> None:
        if self._finishing is None:
            self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.finish)

    def finish(self) -> asyncio.Future[Outcome]:
        if self._finishing is None:
            self._timer.cancel()
            self._finishing = asyncio.ensure_future(_on_disk(self.upload.finish))
            self._finishing.add_done_callback(self._forget_later)
        return self._finishing

    def _forget_later(self, finished: asyncio.Future[Outcome]) -> None:
        finished.get_loop().call_later(_KEPT_SECONDS, _RUNNING.pop, self.id)


_RUNNING: dict[str, _Running] = {}


@routes.get("/graft/upload/target")
async def target(request: web.Request) -> web.Response:
    def describe() -> dict[str, object]:
        found = find_target(request.query.get("folder", ""), Roots(folders.dataset_roots()))
        return {"folder": found.name, "exists": found.folder.exists()}

    return json_reply(await _on_disk(describe))


@routes.post("/graft/upload/begin")
async def begin(request: web.Request) -> web.Response:
    try:
        announced = _Announcement.model_validate(await request.json())
    except ValueError:
        raise web.HTTPBadRequest(text="Send JSON with `folder`, and `files` as pairs of a path and a size.") from None
    upload = await _on_disk(
        lambda: Upload(announced.folder, announced.files, Roots(folders.dataset_roots()), announced.language)
    )
    running = _Running(upload)
    _RUNNING[running.id] = running
    return json_reply({"upload": running.id, "wanted": upload.wanted})


@routes.post("/graft/upload/bytes")
async def receive(request: web.Request) -> web.Response:
    """The body is streamed, so ComfyUI's limit on the size of a request does not apply."""
    running = _requested(request)
    try:
        offset = int(request.query.get("offset", ""))
    except ValueError:
        raise web.HTTPBadRequest(text="`offset` should be a number of bytes.") from None

    chunk = bytearray()  # a socket gives small pieces, and handing each to a thread would triple the work
    with suppress(ConnectionError):  # the browser sends the rest again, or has gone
        async for piece in request.content.iter_any():
            running.keep_waiting()
            chunk += piece
            if len(chunk) >= _WRITE_BYTES:
                await _on_disk(running.upload.receive, offset, bytes(chunk))
                offset += len(chunk)
                chunk.clear()
    await _on_disk(running.upload.receive, offset, bytes(chunk))
    return web.Response(status=204)


@routes.post("/graft/upload/finish")
async def finish(request: web.Request) -> web.Response:
    """Ask again until the reply has an `outcome`. With `cancel`, no more is unpacked."""
    running = _requested(request)
    if "cancel" in request.query:
        running.upload.cancel()
    finishing = running.finish()
    await asyncio.wait([finishing], timeout=_REPLY_SECONDS)
    outcome = finishing.result() if finishing.done() else None
    return json_reply({"unpacked": running.upload.unpacked, "to_unpack": running.upload.to_unpack, "outcome": outcome})


def _requested(request: web.Request) -> _Running:
    running = _RUNNING.get(request.query.get("upload", ""))
    if running is None:
        raise web.HTTPNotFound(text="There is no such upload. ComfyUI may have been restarted. Drop the files again.")
    return running


async def _on_disk[Value](work: Callable[..., Value], *arguments: object) -> Value:
    try:
        return await asyncio.to_thread(work, *arguments)
    except Refused as refusal:
        raise web.HTTPUnprocessableEntity(text=str(refusal)) from None
    except OSError as error:
        raise web.HTTPInsufficientStorage(text=f"Nothing can be added, because {why_failed(error)}.") from None
