"""One page about a run, which needs no other file and no server."""

import base64
import html
import io
import json
from contextlib import suppress
from pathlib import Path
from string import Template

from PIL import Image, ImageOps, ImageSequence

from ..storage import write_whole
from .folder import RunFolder
from .metrics import Record, best_checkpoint

_WEB = Path(__file__).parents[1] / "web"
_ROUNDS, _SIDE = 12, 384  # of previews: the most that are shown, and their size


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


class Report:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._pictures: dict[str, str] = {}

    def _picture(self, name: str) -> str:
        content = io.BytesIO()
        with suppress(OSError), Image.open(self._folder.previews / name) as image:  # the user may have tidied up
            size = (min(_SIDE, max(image.size)),) * 2
            first, *rest = (ImageOps.contain(frame.convert("RGB"), size) for frame in ImageSequence.Iterator(image))
            first.save(content, "webp", save_all=True, append_images=rest, duration=image.info.get("duration", 0))
        return _address("image/webp", content.getvalue())

    def write(self, records: list[Record]) -> None:
        rounds = [record for record in records if "previews" in record]
        shown = [rounds[round(i * (len(rounds) - 1) / (_ROUNDS - 1))] for i in range(_ROUNDS)] if rounds else []
        names = {preview["file"] for record in shown for preview in record["previews"]}
        self._pictures = {name: self._pictures.get(name) or self._picture(name) for name in names}
        run = {
            "run": self._folder.name,
            "records": [record for record in records if "previews" not in record or record in shown],
            "best": best_checkpoint(self._folder, records),
            "checkpoints": {step: path.name for step, path in self._folder.checkpoints().items()},
            "settings": self._folder.settings()["identity"],
            "pictures": self._pictures,
        }
        page = Template((_WEB / "report.html").read_text("utf-8")).substitute(
            title=html.escape(self._folder.name),
            style="".join((_WEB / name).read_text("utf-8") for name in ("vendor/uPlot.min.css", "run.css")),
            uplot=_address("text/javascript", (_WEB / "vendor/uPlot.esm.js").read_bytes()),
            view=_address("text/javascript", (_WEB / "view.js").read_bytes()),
            run=json.dumps(run).replace("<", "\\u003c"),
        )
        with suppress(PermissionError):  # on Windows, while a browser reads it
            write_whole(self._folder.path / "report.html", page.encode(), durable=False)
