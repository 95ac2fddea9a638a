"""Adds one round of previews to a run's scores."""

from collections.abc import Sequence

from ...host.sampling import decoding
from ...sampling.previews import Rendered
from ...sampling.scoring.measures import Measures, measure
from ...sampling.scoring.reference import Reference
from ...training.memory import MemoryManager
from ..folder import RunFolder
from .sheets import Picture, Row, Sample, Sheet, read_sheet, with_match, write_sheet


def score_previews(
    folder: RunFolder, step: int, key: str, rendered: Sequence[Rendered], reference: Reference, memory: MemoryManager
) -> None:
    """Earlier rounds stay if their previews have the same `key`."""
    measures = memory.between_steps(_measure, reference, rendered)
    samples = [
        with_match(folder, Sample(Picture(preview.path.name, preview.caption)), match)
        for preview, match in zip(rendered, measures.matches, strict=True)
    ]
    stored = read_sheet(folder, "previews")
    others = [row for row in stored.rows if row.step != step] if stored and stored.key == key else []
    rows = sorted([*others, Row(step, samples, measures.variety)], key=lambda row: row.step)
    write_sheet(folder, Sheet("previews", rows, key, reference.own_likeness, notes=reference.notes))


def _measure(reference: Reference, rendered: Sequence[Rendered]) -> Measures:
    with decoding():  # so that the vision model leaves the GPU afterwards, as the VAE does
        return measure(reference, [preview.frames for preview in rendered])
