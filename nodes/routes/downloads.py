"""Hands out a run's adapters and its report. They are private unless the request has `names`."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

from aiohttp import web

from ...runs.browsing.access import is_own_file, own_files
from ...runs.browsing.adapter_files import public_header, published_adapters
from ...runs.browsing.progress import current_progress
from ...runs.folder import RunFolder
from ...runs.metrics import read_records
from ...runs.report import Report
from .common import on_disk, requested_run

_CHUNK_BYTES = 2**20

routes = web.RouteTableDef()


@routes.get("/graft/adapter")
async def adapter(request: web.Request) -> web.StreamResponse:
    """The checkpoint at `step`, or else the newest finished adapter."""
    folder = await requested_run(request)
    step = request.query.get("step")
    path = await (on_disk(_newest_adapter, folder) if step is None else on_disk(_checkpoint, folder, step))
    with await on_disk(lambda: path.open("rb")) as file:
        start = b"" if "names" in request.query else await on_disk(public_header, file)
        reply = web.StreamResponse(headers=_attachment(path.name) | {"Content-Type": "application/octet-stream"})
        reply.content_length = len(start) + os.fstat(file.fileno()).st_size - file.tell()
        with suppress(ConnectionError):  # the user cancelled the download
            await reply.prepare(request)
            await reply.write(start)
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                await reply.write(chunk)
    return reply


@routes.get("/graft/embedding")
async def embedding(request: web.Request) -> web.FileResponse:
    """The trained token at `step`. Its metadata is only the trigger."""
    folder = await requested_run(request)
    path = folder.embedding(await on_disk(_checkpoint, folder, request.query.get("step", "")))
    if not is_own_file(folder, path):
        raise web.HTTPNotFound(text="This checkpoint has no trained token.")
    return web.FileResponse(path, headers=_attachment(f"{path.stem}_token{path.suffix}"))


@routes.get("/graft/report")
async def report(request: web.Request) -> web.Response:
    """As of now. With `download` it stands alone, and otherwise it shows this server's previews at full size."""
    folder = await requested_run(request)
    is_download = "download" in request.query

    def preview_url(file: str) -> str:
        return f"preview?{urlencode({'run': folder.name, 'file': file})}"

    def page() -> str:
        private = "names" not in request.query
        return Report(folder).page(read_records(folder), private, None if is_download else preview_url)

    headers = _attachment(f"{folder.name}_report.html") if is_download else {"Cache-Control": "no-store"}
    return web.Response(text=await on_disk(page), content_type="text/html", headers=headers)


def _newest_adapter(folder: RunFolder) -> Path:
    adapters = published_adapters(folder, current_progress(folder).published)
    if not adapters:
        raise web.HTTPNotFound(text="This run has no finished adapter in output/loras.")
    return adapters[-1]


def _checkpoint(folder: RunFolder, step: str) -> Path:
    for kept, path in own_files(folder, folder.checkpoints()).items():
        if str(kept) == step:
            return path
    raise web.HTTPNotFound(text="This run has no such checkpoint.")


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}", "Cache-Control": "no-store"}
