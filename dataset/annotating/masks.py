"""Makes loss masks, and extra crops, of a masker's masks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from ...storage import digest
from .. import limits
from ..items import Item
from ..marks import ExtraCrop
from ..media.buckets import WHOLE_PICTURE, Box, Size, fitted, same_aspect
from ..media.probe import digest_file
from ..media.video import is_video
from ..places import NO_MASK_FILE
from . import views
from .editor import ItemEditor
from .records import Outcome, Record
from .settings import UpdateSettings
from .task import Answer, Task

_WHITE = 0.5  # and above
_NOTHING_FOUND = "The mask is empty"
_SPECK = 0.02  # of the largest region's area
_NO_CLOSE_UP = 0.8  # of the area that is trained anyway


class _FromMasks(Task):
    source = "masks"

    def __init__(self, node_id: str, graph_recipe: str, settings: UpdateSettings, *used: object) -> None:
        super().__init__(node_id, digest(self.title, graph_recipe, settings.invert_masks, used))
        self._settings = settings

    def obstacle(self, item: Item) -> str:
        if item.places is None:
            return "it comes from another node, and has no file"
        if is_video(item.source):
            return "it is a clip, and the mask of one frame would not follow what moves"
        return ""

    def _layers(self, value: object, item: Item, size: Size) -> np.ndarray:
        """[masks, height, width] in 0..1, with the subject white. There may be none."""
        if value is None:
            return np.zeros((0, 1, 1), np.float32)
        if not (isinstance(value, torch.Tensor) and value.ndim >= 2):
            raise ValueError(f"masks holds a {type(value).__name__} for {item.name}. Connect a MASK.")
        masks = value.squeeze(-1) if value.ndim == 4 else value
        height, width = masks.shape[-2:]
        layers = masks.float().nan_to_num().clamp(0, 1).cpu().numpy().reshape(-1, height, width)
        is_plain = not layers.size or layers.min() == layers.max()  # as is the placeholder for nothing found
        if not (is_plain or _fits((width, height), size)):
            raise ValueError(
                f"The mask for {item.name} is {width}x{height}, but the picture is {size[0]}x{size[1]}, so they would "
                "not line up. Let no node before masks crop or stretch the picture, or undo that on the mask."
            )
        if self._settings.invert_masks and len(layers):
            return 1 - layers.max(axis=0, keepdims=True)
        return layers


class MaskTask(_FromMasks):
    title = "Masks"

    def __init__(self, node_id: str, graph_recipe: str, settings: UpdateSettings) -> None:
        super().__init__(node_id, graph_recipe, settings, settings.background_weight)

    def obstacle(self, item: Item) -> str:
        if item.places and not item.places.mask_file:
            return NO_MASK_FILE
        return super().obstacle(item)

    def exists(self, item: Item) -> bool:
        return item.mask is not None

    def may_overwrite(self, item: Item, earlier: Sequence[Outcome]) -> bool:
        if self._settings.replace_masks:
            return True
        return bool(item.mask and earlier and digest_file(item.mask) in [made.written for made in earlier])

    def write(
        self, answers: Mapping[Item, Answer], earlier: Mapping[Item, Sequence[Outcome]], editor: ItemEditor
    ) -> dict[Item, Outcome]:
        outcomes = {item: self._write(item, answer, editor) for item, answer in answers.items()}
        return {item: outcome for item, outcome in outcomes.items() if outcome}

    def _write(self, item: Item, answer: Answer, editor: ItemEditor) -> Outcome | None:
        """An empty mask is not written: it would take the picture out of training."""
        assert item.places
        size = views.full_size(item.source)
        subject = self._layers(answer.value, item, size).max(axis=0, initial=0)
        if not (_within(subject, item.marks.crop or WHOLE_PICTURE) >= _WHITE).any():
            return Outcome(note=_NOTHING_FOUND)

        floor = self._settings.background_weight
        weights = floor + (1 - floor) * subject
        mask = Image.fromarray((255 * weights).round().astype(np.uint8))
        if not editor.set_mask(item, mask.resize(fitted(size, max(mask.size)))):
            return None
        note = "White around the edge and black inside, so check invert_masks" if _looks_inverted(subject) else ""
        return Outcome(digest_file(Path(item.places.mask_file)), note)


class CropTask(_FromMasks):
    title = "Extra crops"

    def __init__(self, node_id: str, graph_recipe: str, settings: UpdateSettings) -> None:
        used = settings.crop_caption, settings.crop_regions, settings.crop_margin, settings.smallest_crop
        super().__init__(node_id, graph_recipe, settings, *used)

    def exists(self, item: Item) -> bool:
        return bool(item.marks.extra_crops)

    def may_overwrite(self, item: Item, earlier: Sequence[Outcome]) -> bool:
        return True  # only this node's own crops are replaced

    def is_due(self, item: Item, record: Record) -> bool:
        return record.current(self.recipe) is None  # a crop that the user has removed stays away

    def write(
        self, answers: Mapping[Item, Answer], earlier: Mapping[Item, Sequence[Outcome]], editor: ItemEditor
    ) -> dict[Item, Outcome]:
        outcomes = {}
        changes = {}
        for item, answer in answers.items():
            boxes, note = self._boxes(item, answer.value)
            replaced = {*boxes, *(tuple(box) for made in earlier[item] for box in made.written)}
            kept = [crop for crop in item.marks.extra_crops if crop.box not in replaced]
            added = [ExtraCrop(box, self._settings.crop_caption) for box in boxes]
            changes[item] = {"extra_crops": (*kept, *added)[: limits.EXTRA_CROPS]}
            outcomes[item] = Outcome(boxes or None, note)
        return {item: outcomes[item] for item in editor.set_marks(changes)}

    def _boxes(self, item: Item, value: object) -> tuple[list[Box], str]:
        """The crops, or a note on why there are none."""
        settings = self._settings
        size = views.full_size(item.source)
        frame = item.marks.crop or WHOLE_PICTURE
        regions = _regions(self._layers(value, item, size), frame)
        if not regions:
            return [], _NOTHING_FOUND
        if settings.crop_regions == "largest":
            regions = regions[:1]

        boxes = dict.fromkeys(_around(region, frame, size, settings.crop_margin) for region in regions)
        large = [box for box in boxes if min(fitted(size, max(size), box)) >= settings.smallest_crop]
        if not large:
            return [], f"The crop would be under smallest_crop, {settings.smallest_crop} pixels"
        close_ups = [box for box in large if _area(box) < _NO_CLOSE_UP * _area(frame)]
        return close_ups, "" if close_ups else "The crop would be nearly the whole picture"


def _fits(mask: Size, picture: Size) -> bool:
    """Rounding can change the shape of a small mask by more than `same_aspect` allows."""
    return same_aspect(mask, picture) or mask == fitted(picture, max(mask))


def _within(mask: np.ndarray, box: Box) -> np.ndarray:
    """The mask, black outside the box."""
    height, width = mask.shape
    left, top, right, bottom = box
    inside = np.s_[int(top * height) : int(np.ceil(bottom * height)), int(left * width) : int(np.ceil(right * width))]
    clipped = np.zeros_like(mask)
    clipped[inside] = mask[inside]
    return clipped


def _looks_inverted(mask: np.ndarray) -> bool:
    top, left, right = mask[0], mask[:, 0], mask[:, -1]
    edge = np.concatenate([top, left, right])  # not the bottom, which most people reach
    return bool(edge.mean() > 0.9 and (mask < _WHITE).mean() > 0.1)


def _regions(layers: np.ndarray, frame: Box) -> list[Box]:
    """The bounds of each connected white region inside the frame, the largest first."""
    _, height, width = layers.shape
    found = []
    for layer in layers:
        labels, _ = ndimage.label(_within(layer, frame) >= _WHITE)
        areas = np.bincount(labels.ravel())[1:]
        for area, (rows, columns) in zip(areas.tolist(), ndimage.find_objects(labels), strict=True):
            found.append((area, (columns.start / width, rows.start / height, columns.stop / width, rows.stop / height)))
    found.sort(reverse=True)
    return [box for area, box in found if area >= _SPECK * found[0][0]]


def _around(region: Box, frame: Box, size: Size, margin: float) -> Box:
    """A square around the region. It is moved, and only then cut, to stay inside the frame."""
    width, height = size
    left, top, right, bottom = region
    side = (1 + 2 * margin) * max((right - left) * width, (bottom - top) * height)  # in pixels
    left, right = _span((left + right) / 2, side / width, frame[0], frame[2])
    top, bottom = _span((top + bottom) / 2, side / height, frame[1], frame[3])
    return left, top, right, bottom


def _span(centre: float, length: float, lowest: float, highest: float) -> tuple[float, float]:
    start = max(lowest, min(centre - length / 2, highest - length))
    return round(start, 5), round(min(start + length, highest), 5)


def _area(box: Box) -> float:
    left, top, right, bottom = box
    return (right - left) * (bottom - top)
