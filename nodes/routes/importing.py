"""Turns a recipe that is dropped on the editor into a graph. docs/import.md describes the route."""

import asyncio
import io

from aiohttp import web

from ...recipes.downloads import downloads_of
from ...recipes.importing import HEADER_BYTES, NotARecipe, import_recipe
from .common import json_reply

routes = web.RouteTableDef()


@routes.post("/graft/import")
async def import_file(request: web.Request) -> web.Response:
    """The body is the file, or a LoRA's header. The reply is null for a file that is no recipe at all."""
    if (request.content_length or 0) > HEADER_BYTES:
        raise web.HTTPUnprocessableEntity(text=f"The file is larger than the limit of {HEADER_BYTES:,} bytes.")
    content = io.BytesIO(await request.read())
    try:
        imported = await asyncio.to_thread(import_recipe, request.query.get("name", ""), content)
    except NotARecipe:
        return json_reply(None)
    except (ValueError, OSError) as error:
        raise web.HTTPUnprocessableEntity(text=str(error).encode(errors="replace").decode()) from None
    graph = imported.graph
    return json_reply({"graph": graph, "note": imported.note.markdown(), "downloads": downloads_of(graph)})
