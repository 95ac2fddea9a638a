"""Lists the datasets that exist, for the sidebar and for Load Dataset. docs/uploads.md lists the routes."""

import asyncio

from aiohttp import web

from ...dataset.catalogue import catalogue
from ...dataset.covers import cover
from ...dataset.sources.roots import Roots
from ...host import folders
from .common import json_reply

routes = web.RouteTableDef()


@routes.get("/graft/datasets")
async def datasets(request: web.Request) -> web.Response:
    return json_reply(await asyncio.to_thread(lambda: catalogue(Roots(folders.dataset_roots()))))


@routes.get("/graft/datasets/cover")
async def dataset_cover(request: web.Request) -> web.Response:
    try:
        content = await asyncio.to_thread(
            lambda: cover(Roots(folders.dataset_roots()).find(request.query.get("file", "")))
        )
    except Exception:  # decoders raise all kinds
        raise web.HTTPNotFound(text="There is no such picture.") from None
    # The sidebar puts the dataset's time into the address, so a new picture has a new one.
    return web.Response(body=content, content_type="image/webp", headers={"Cache-Control": "private, max-age=86400"})
