"""Makes a dataset of pictures and captions from other nodes."""

from collections.abc import Sequence

from torch import Tensor

from .. import limits
from ..captions.lines import normalise
from ..items import Dataset, Item, spread
from ..options import Options


def from_images(batches: Sequence[Tensor], captions: Sequence[str], options: Options) -> Dataset:
    """A dataset of IMAGE values from other nodes, each [count, height, width, channels] in 0..1."""
    images = [image for batch in batches for image in batch]
    batch_sizes = [len(batch) for batch in batches]
    captions = spread(captions or [""], batch_sizes, "pictures", "captions")
    items = []
    for number, (image, caption) in enumerate(zip(images, captions, strict=True), 1):
        name = f"Picture {number}"
        if len(caption) > limits.CAPTION_BYTES:
            raise ValueError(f"The caption of {name} is longer than the limit of {limits.CAPTION_BYTES:,} characters.")
        text = normalise(caption)
        items.append(Item(name, image, (text,) if text else (), options))
    return Dataset(tuple(items), origins=tuple(items))
