"""Finds duplicates, and copies that were resized, compressed, brightened, mirrored or cropped a little."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, product

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..cache import Cache, key_of
from ..media.cuts import Cut
from .traits import THUMBNAIL_SIDE, Traits

_QUESTION = "twins"  # stored in the cache's index
# The correlation of two thumbnails' gradients. Aligned portraits of different people reach 0.88.
_ALIKE = 0.92
_FLAT = 20  # a thumbnail whose gradient has a smaller norm shows nothing to compare
_SIDE = 8  # of a view of a thumbnail
# Each view's span across and down. The first two are the whole picture and its mirror image, and the rest are crops.
_WHOLE = (0, 1)
_TRIMMED = (_WHOLE, (0, 0.92), (0.08, 1))
_VIEWS = (
    (_WHOLE, _WHOLE),
    ((1, 0), _WHOLE),
    *list(product(_TRIMMED, _TRIMMED))[1:],
    *(((margin, 1 - margin),) * 2 for margin in (0.04, 0.08)),
)
# Comparing all pairs would take quadratic time. Instead the thumbnails are sorted by the sides of random planes that
# they are on, which brings like ones together, and each is compared with its next few. That is done many times.
_SORTS = 24
_PLANES = 32
_NEIGHBOURS = 8
_BLOCK = 4096  # thumbnails that are compared at a time


def find_twins(cuts: Sequence[Cut], traits: Mapping[Cut, Traits], cache: Cache) -> list[list[Cut]]:
    """Groups of files that show the same, each by its first cut. A slider's opposites are meant to be alike."""
    firsts: dict[tuple[str, str], Cut] = {}
    for cut in cuts:
        if cut.item.options.role != "opposite":
            firsts.setdefault((cut.item.name, cut.media.digest), cut)
    files = list(firsts.values())
    if len(files) < 2:
        return []

    # The search takes a millisecond a picture, and most edits of a dataset are to its captions.
    key = key_of([(cut.media.digest, traits[cut].encoded_thumbnail) for cut in files])
    labels = cache.recall(_QUESTION, key) or _group_numbers(files, traits)
    cache.record(_QUESTION, key, labels)

    members = defaultdict(list)
    for label, cut in zip(labels, files, strict=True):
        members[label].append(cut)
    return [group for group in members.values() if len(group) > 1]


def _group_numbers(files: Sequence[Cut], traits: Mapping[Cut, Traits]) -> list[int]:
    """Files with the same bytes start in one group, and each pair that is alike joins two groups."""
    _, labels = np.unique([cut.media.digest for cut in files], return_inverse=True)
    for first, second in _alike_pairs([traits[cut].thumbnail for cut in files]):
        links = coo_array((np.ones(len(first), bool), (labels[first], labels[second])), shape=(len(files),) * 2)
        labels = connected_components(links, directed=False)[1][labels]
    return labels.tolist()


def _alike_pairs(thumbnails: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """For each sort, the indices [2, pairs] of pictures whose thumbnails are alike."""
    # Half precision, since there are many.
    vectors = torch.cat([_unit_gradients(np.stack(part)).half() for part in batched(thumbnails, _BLOCK // len(_VIEWS))])
    planes = torch.randn(vectors.shape[1], _SORTS * _PLANES, generator=torch.Generator().manual_seed(0))
    sides = [np.packbits((block.float() @ planes > 0).numpy(), axis=1) for block in vectors.split(_BLOCK)]
    codes = np.concatenate(sides).view(f">u{_PLANES // 8}")  # [views, sorts]

    for sort in range(_SORTS):
        order = np.argsort(codes[:, sort], kind="stable")
        pairs = []
        for start in range(0, len(order), _BLOCK):
            indices = order[start : start + _BLOCK + _NEIGHBOURS]
            block = vectors[indices].float().numpy()
            for distance in range(1, _NEIGHBOURS + 1):
                earlier, later = block[:-distance], block[distance:]
                is_alike = np.einsum("ij,ij->i", earlier, later) >= _ALIKE
                pairs.append(np.stack([indices[:-distance], indices[distance:]])[:, is_alike])
        pictures, views = np.divmod(np.concatenate(pairs, axis=1), len(_VIEWS))
        # Two crops that match say nothing of what was cut from both.
        yield pictures[:, (pictures[0] != pictures[1]) & (views.min(axis=0) < 2)]


def _unit_gradients(thumbnails: np.ndarray) -> Tensor:
    """From [pictures, side, side, 3], a vector for each view of each. That of a flat view is zero."""
    pixels = torch.from_numpy(thumbnails).float().permute(0, 3, 1, 2)
    views = torch.stack([_weights(down) @ pixels @ _weights(across).T for across, down in _VIEWS], dim=1).flatten(0, 1)
    vectors = torch.cat([views.diff(dim=axis).flatten(1) for axis in (2, 3)], dim=1)
    norms = vectors.norm(dim=1, keepdim=True)
    return torch.where(norms >= _FLAT, vectors / norms, 0)


def _weights(span: tuple[float, ...]) -> Tensor:
    """[view's side, thumbnail's side]: the tent filter that scales this span of a thumbnail."""
    start, end = span
    step = (end - start) / _SIDE
    centres = start + step * (torch.arange(_SIDE) + 0.5)
    sources = (torch.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE
    weights = (1 - (centres[:, None] - sources).abs() / abs(step)).clamp(min=0)
    return weights / weights.sum(dim=1, keepdim=True)
