"""The gallery's routes. Each takes Load Dataset's `folder` and `options`, and an item only by its id."""

import asyncio
import json
import mimetypes
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Literal

from aiohttp import web
from pydantic import BaseModel, Field

from ...dataset import limits
from ...dataset.gallery import pictures
from ...dataset.gallery.gallery import Gallery
from ...dataset.media.audio import is_audio
from ...dataset.media.video import is_video
from ...dataset.options import Options
from ...dataset.sources.roots import Roots
from ...host import folders
from ...runs import live
from ...runs.root import stored_runs
from .common import json_reply

_OPEN_GALLERIES = 4
_OPENING = threading.Lock()  # so that the requests of one screen read the dataset once
_KEPT_BY_BROWSER = {"Cache-Control": "private, max-age=604800"}  # a picture's address has its version

routes = web.RouteTableDef()


class _Edit(BaseModel):
    id: str
    was: str
    text: str


class _Step(BaseModel):
    label: Annotated[str, Field(max_length=1000)]


class _CaptionEdits(_Step):
    edits: list[_Edit]


class _MarkEdits(_Step):
    ids: list[str]
    marks: dict[str, object]


class _ChosenStep(BaseModel):
    step: str


class _Picture(BaseModel):
    item: str
    part: Literal["tile", "whole", "masked", "control"] = "tile"
    index: Annotated[int, Field(ge=0)] = 0
    time: Annotated[float, Field(ge=0, le=limits.TRIM_SECONDS)] = 0


@routes.get("/graft/dataset")
async def dataset(request: web.Request) -> web.Response:
    return json_reply(await _with_gallery(request, lambda gallery: gallery.show(request.query.get("known", ""))))


@routes.get("/graft/dataset/checks")
async def checks(request: web.Request) -> web.Response:
    return json_reply(await _with_gallery(request, lambda gallery: gallery.checks(lambda: bool(live.RUNNING))))


@routes.get("/graft/dataset/item")
async def item(request: web.Request) -> web.Response:
    return json_reply(await _with_gallery(request, lambda gallery: gallery.details(request.query.get("item", ""))))


@routes.get("/graft/dataset/picture")
async def picture(request: web.Request) -> web.Response:
    content = await _with_gallery(request, lambda gallery: _draw(gallery, _Picture.model_validate(dict(request.query))))
    return web.Response(body=content, content_type="image/jpeg", headers=_KEPT_BY_BROWSER)


@routes.get("/graft/dataset/media")
async def media(request: web.Request) -> web.FileResponse:
    source = await _with_gallery(request, lambda gallery: gallery.item(request.query.get("item", "")).source)
    if not (isinstance(source, Path) and (is_video(source) or is_audio(source))):
        raise web.HTTPNotFound(text="It is no video or audio file.")
    guess = mimetypes.guess_type(source.name)[0] or ""
    media_type = guess if guess.startswith(("video/", "audio/")) else "application/octet-stream"
    headers = {"Content-Type": media_type, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}
    return web.FileResponse(source, headers=headers)


@routes.post("/graft/dataset/captions")
async def captions(request: web.Request) -> web.Response:
    def change(gallery: Gallery, body: _CaptionEdits) -> object:
        return gallery.set_captions(body.label, [(edit.id, edit.was, edit.text) for edit in body.edits])

    return await _change(request, _CaptionEdits, change)


@routes.post("/graft/dataset/marks")
async def marks(request: web.Request) -> web.Response:
    return await _change(request, _MarkEdits, lambda gallery, body: gallery.set_marks(body.label, body.ids, body.marks))


@routes.post("/graft/dataset/undo")
async def undo(request: web.Request) -> web.Response:
    return await _change(request, _ChosenStep, lambda gallery, body: gallery.set_undone(body.step, True))


@routes.post("/graft/dataset/redo")
async def redo(request: web.Request) -> web.Response:
    return await _change(request, _ChosenStep, lambda gallery, body: gallery.set_undone(body.step, False))


async def _change[Body: BaseModel](
    request: web.Request, shape: type[Body], change: Callable[[Gallery, Body], object]
) -> web.Response:
    content = await request.read()
    return json_reply(await _with_gallery(request, lambda gallery: change(gallery, shape.model_validate_json(content))))


async def _with_gallery[Value](request: web.Request, work: Callable[[Gallery], Value]) -> Value:
    """Does the work in a thread. If the dataset or the request does not allow it, the reply says why."""

    def open_and_work() -> Value:
        query = request.query
        with _OPENING:
            gallery = _open(query.get("folder", ""), query.get("options", ""), tuple(folders.dataset_roots()))
        if not request.path.endswith("/checks"):
            gallery.attend()
        return work(gallery)

    try:
        return await asyncio.to_thread(open_and_work)
    except FileNotFoundError as error:
        raise web.HTTPNotFound(text=str(error)) from None
    except PermissionError as error:
        raise web.HTTPForbidden(text=str(error)) from None
    except (OSError, ValueError) as error:
        raise web.HTTPUnprocessableEntity(text=str(error)) from None


@lru_cache(_OPEN_GALLERIES)
def _open(folder: str, options: str, root_folders: tuple[Path, ...]) -> Gallery:
    if not folder.strip():
        raise ValueError("Choose a dataset in Load Dataset's `folder`.")
    chosen = json.loads(options or "{}")
    if not isinstance(chosen, dict):
        raise ValueError("`options` should be a JSON object of Load Dataset's widgets.")
    known = {name: value for name, value in chosen.items() if name in Options.model_fields}
    return Gallery(
        folder, Options().changed("Load Dataset", **known), Roots(root_folders), folders.cache(), _loss_paths
    )


def _loss_paths() -> dict[str, Path]:
    return {name: folder.picture_losses for name, folder in stored_runs().items()}


def _draw(gallery: Gallery, wanted: _Picture) -> bytes:
    item = gallery.item(wanted.item)
    if wanted.part == "tile":
        return pictures.as_jpeg(lambda: pictures.tile(item, gallery.cache), kept_at=gallery.tile_file(item))
    if wanted.part != "control":
        return pictures.as_jpeg(partial(pictures.whole, item, wanted.time, wanted.part == "masked", gallery.cache))
    if wanted.index >= len(item.controls) + bool(item.control_video):
        raise FileNotFoundError("The item has no such control.")
    return pictures.as_jpeg(partial(pictures.control, item, wanted.index, wanted.time, gallery.cache))
