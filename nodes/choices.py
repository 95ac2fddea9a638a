"""The routes behind the editor's widgets: the lists of runs and checkpoints, and which inputs to hide."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict

from aiohttp import web

from ..runs.choosing import find_run
from ..runs.folder import RunFolder
from ..runs.root import stored_runs
from ..training.settings import TrainSettings
from ..training.unused import WITHOUT_SEARCH_SETTINGS, WITHOUT_TEXT_SETTINGS, rules

_RECENT_RUNS = 20  # whose checkpoints are listed without being asked for

routes = web.RouteTableDef()


@routes.get("/graft/choices")
async def choices(request: web.Request) -> web.Response:
    return web.json_response(await asyncio.to_thread(list_choices, request.query.getall("run", [])))


@routes.get("/graft/unused")
async def unused(request: web.Request) -> web.Response:
    """`UnusedTable` in web/graph/unused.js."""
    defaults = TrainSettings().model_dump(mode="json")
    nested = {name: values for name, values in defaults.items() if isinstance(values, dict)}
    unconnected = {f"{name}.{key}": value for name, values in nested.items() for key, value in values.items()}
    unconnected |= WITHOUT_TEXT_SETTINGS | WITHOUT_SEARCH_SETTINGS
    return web.json_response({"rules": [asdict(rule) for rule in rules()], "unconnected": unconnected})


def list_choices(wanted: Collection[str]) -> dict[str, object]:
    """`Choices` in web/graph/choices.js: all runs, the latest first, and the steps of the recent and wanted ones."""
    runs = sorted(stored_runs().values(), key=_opened_at, reverse=True)
    by_name = {run.name: run for run in runs}
    listed = {run.name: run for run in runs[:_RECENT_RUNS]}
    for text in wanted:
        with suppress(ValueError):  # running the node reports it
            listed[text] = by_name.get(text) or find_run(text).folder
    return {"runs": list(by_name), "steps": [[text, list(run.checkpoints())] for text, run in listed.items()]}


def _opened_at(run: RunFolder) -> int:
    try:
        return run.settings_file.stat().st_mtime_ns
    except OSError:  # it was deleted just now
        return 0
