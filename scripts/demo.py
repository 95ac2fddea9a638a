"""Queues the practice workflow on a real ComfyUI server, and writes the adapter and a picture."""

import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bootstrap import ROOT
from environment import DEV
from harness import Server
from PIL import Image, ImageDraw, ImageFont

TILE, MARGIN, HEADING = 192, 8, 34


def compose(rows: dict[str, Sequence[Path]]) -> Image.Image:
    columns, height = max(map(len, rows.values())), HEADING + TILE
    sheet = Image.new("RGB", (columns * (TILE + MARGIN) + MARGIN, len(rows) * height + MARGIN), "#e8e8e8")
    for row, (title, files) in enumerate(rows.items()):
        ImageDraw.Draw(sheet).text((MARGIN, row * height + 8), title, "black", ImageFont.load_default(18))
        for column, file in enumerate(files):
            with Image.open(file) as picture:
                large = picture.resize((TILE, TILE), Image.Resampling.LANCZOS)
            sheet.paste(large, (MARGIN + column * (TILE + MARGIN), row * height + HEADING))
    return sheet


def main(destination: Path) -> None:
    start = time.monotonic()
    graph = json.loads((ROOT / "practice" / "workflow.json").read_text("utf-8"))
    prompt = graph["prompt"]["inputs"]["text"]
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as base, Server(Path(base)) as server:
        print("Training. This takes about a minute.", flush=True)
        outputs = server.run(graph)
        rows = {
            "Some of the training pictures": sorted((ROOT / "practice" / "toadstools").glob("*.png"))[:4],
            f'Before: "{prompt}"': server.images(outputs["before"]),
            "After: the same prompt and seeds, with the adapter": server.images(outputs["after"]),
        }
        compose(dict(rows)).save(destination / "before-and-after.png")
        adapter = shutil.copy(server.base / "output" / outputs["train"]["text"][0], destination)
    print(f"Done in {time.monotonic() - start:.0f} s.\n{adapter}\n{destination / 'before-and-after.png'}")


if __name__ == "__main__":
    main(DEV / "demo")
