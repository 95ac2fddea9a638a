"""A run's report: one page that needs no other file and no server.

The page is web/report/report.html, and web/report/report.js draws it. Scripts, styles and previews are embedded.
Reports get passed on, so one is private unless asked otherwise: it holds no caption, no training picture, and no
folder or file name.
"""

import base64
import html
import json
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from string import Template

from ..storage import write_whole
from .browsing.access import find_preview
from .browsing.details import Details, details_of
from .browsing.progress import Progress
from .browsing.records import thinned
from .browsing.status import Status, status_of
from .folder import RunFolder
from .metrics import Record
from .scores.verdict import Verdict
from .thumbnails import thumbnail

_WEB = Path(__file__).parents[1] / "web"
_ENTRY_MODULE = "report/report.js"
_STYLESHEETS = ("vendor/uPlot.min.css", "views/base.css", "views/views.css", "views/scores.css", "report/report.css")

# This keeps the page small. A round is the previews of one step.
_MAX_PREVIEW_ROUNDS = 12

# A private report has only these. Notes, summaries and errors name files and folders.
_PUBLIC_FIELDS = {"step", "loss", "validation", "baseline", "previews", "opened", "branched_from"}
_PUBLIC_FIELDS |= {"search_start", "trial", "candidate", "rate", "trial_steps", "rivals", "score", "winner"}

# Matches `import ... from "./a.js"`, `export ... from "../a.js"` and `import "./a.js"`, but not `import("./a.js")`.
_RELATIVE_IMPORT = re.compile(
    r'^(?P<statement>(?:import|export) (?:[\w\s$,*{}]+ from )?)"(?P<path>\.\.?/[^"]+)"',
    re.MULTILINE,
)


class Report:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._modules = _module_sources(_ENTRY_MODULE)
        self._thumbnails: dict[str, str] = {}  # data URLs by file name, kept so that each is encoded once

    def write(self, records: list[Record]) -> None:
        """Saves a private report in the run's folder."""
        page = self.page(records, private=True)
        with suppress(PermissionError):  # Windows cannot replace the file while a browser reads it
            write_whole(self._folder.path / "report.html", page.encode(), durable=False)

    def page(self, records: list[Record], private: bool, preview_url: Callable[[str], str] | None = None) -> str:
        """With `preview_url`, the page links to all previews by their file names, and embeds none."""
        progress = Progress.of(records)
        records = thinned(records, progress.step)
        details = details_of(self._folder, progress, private)
        if preview_url:
            pictures = {name: preview_url(name) for name in _picture_files(records, details)}
        else:
            records = _with_few_preview_rounds(records)
            details = replace(details, scores=[_with_few_samples(verdict) for verdict in details.scores])
            pictures = self._embedded_previews(_picture_files(records, details))

        data = {  # `ReportData` in report.js
            **asdict(_lasting_status(self._folder, progress, private)),
            "records": _public(records) if private else records,
            "details": asdict(details),
            "pictures": pictures,
        }
        return Template(_read_web_file("report/report.html")).substitute(
            title=html.escape(self._folder.name),
            style="".join(_read_web_file(name) for name in _STYLESHEETS),
            modules=_script_json(self._modules),
            run=_script_json(data),
        )

    def _embedded_previews(self, files: set[str]) -> dict[str, str]:
        """Encodes the previews that are new, and forgets those that are no longer shown."""
        known = self._thumbnails
        self._thumbnails = {name: known.get(name) or self._data_url(name) for name in files}
        return self._thumbnails

    def _data_url(self, name: str) -> str:
        path = find_preview(self._folder, name)
        if path is None:
            return ""
        media_type, content = thumbnail(path)
        return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _lasting_status(folder: RunFolder, progress: Progress, private: bool) -> Status:
    """The last report is written while the run is still open, and is read long after."""
    status = status_of(folder, progress)
    status = replace(status, state=progress.ending or status.state, error=progress.error, offer=None)
    status = replace(status, activity=None, seconds_left=None, offered=(), pressed=())
    return replace(status, error=None, newest_file=None) if private else status


def _public(records: list[Record]) -> list[Record]:
    return [{key: value for key, value in record.items() if key in _PUBLIC_FIELDS} for record in records]


def _picture_files(records: list[Record], details: Details) -> set[str]:
    previews = {preview["file"] for record in records for preview in record.get("previews", ())}
    return previews.union(*(verdict.files() for verdict in details.scores))


def _with_few_preview_rounds(records: list[Record]) -> list[Record]:
    rounds = [index for index, record in enumerate(records) if "previews" in record]
    dropped = set(rounds) - _few_of(rounds)
    return [record for index, record in enumerate(records) if index not in dropped]


def _with_few_samples(verdict: Verdict) -> Verdict:
    """Every step keeps its figures."""
    shown = {verdict.winner, *_few_of([standing.step for standing in verdict.standings])}
    standings = [one if one.step in shown else replace(one, samples=[]) for one in verdict.standings]
    return replace(verdict, standings=standings)


def _few_of(rounds: list[int]) -> set[int]:
    """They are evenly spaced. The first and the last are always among them."""
    if len(rounds) <= _MAX_PREVIEW_ROUNDS:
        return set(rounds)
    stride = (len(rounds) - 1) / (_MAX_PREVIEW_ROUNDS - 1)
    return {rounds[round(index * stride)] for index in range(_MAX_PREVIEW_ROUNDS)}


def _module_sources(entry: str) -> dict[str, str]:
    """A JavaScript module and all that it imports, each under the name `graft/<path in web/>`.

    A browser refuses to import files into a page that was opened from disk, so the page imports these as blobs. A
    blob has no folder for a relative import to start from, so each relative import is rewritten to such a name.
    """
    sources: dict[str, str] = {}

    def embed(module: str) -> str:
        """Adds a module to `sources`, and returns its name there."""

        def rewrite_import(match: re.Match[str]) -> str:
            imported = posixpath.normpath(posixpath.join(posixpath.dirname(module), match["path"]))
            return f'{match["statement"]}"{embed(imported)}"'

        name = f"graft/{module}"
        if name not in sources:
            sources[name] = _RELATIVE_IMPORT.sub(rewrite_import, _read_web_file(module))
        return name

    embed(entry)
    return sources


def _read_web_file(name: str) -> str:
    return (_WEB / name).read_text("utf-8")


def _script_json(value: object) -> str:
    """JSON for a <script> element. `<` is escaped, so that a `</script>` in a prompt cannot end the element."""
    return json.dumps(value).replace("<", "\\u003c")
