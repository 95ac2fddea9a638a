"""Finds duplicates, and copies that were resized, compressed, brightened, mirrored or cropped a little."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..media.cuts import Cut
from .traits import Traits

# The correlation of two thumbnails' gradients. Aligned portraits of different people reach 0.90.
_ALIKE = 0.93
_FLAT = 20  # a thumbnail whose gradient has a smaller norm shows nothing to compare
# Comparing all pairs would take quadratic time. Instead the thumbnails are sorted by the sides of random planes that
# they are on, which brings like ones together, and each is compared with its next few. That is done many times.
_SORTS = 24
_PLANES = 32
_NEIGHBOURS = 8
_BLOCK = 4096  # thumbnails that are compared at a time


def find_twins(cuts: Sequence[Cut], traits: Mapping[Cut, Traits]) -> list[list[Cut]]:
    """Groups of files that show the same, each by its first cut. A slider's opposites are meant to be alike."""
    firsts: dict[tuple[str, str], Cut] = {}
    for cut in cuts:
        if cut.item.options.role != "opposite":
            firsts.setdefault((cut.item.name, cut.media.digest), cut)
    files = list(firsts.values())
    if len(files) < 2:
        return []

    # Files with the same bytes start in one group, and each pair joins two groups.
    _, labels = np.unique([cut.media.digest for cut in files], return_inverse=True)
    for first, second in _alike_pairs(np.stack([traits[cut].thumbnails for cut in files])):
        links = coo_array((np.ones(len(first), bool), (labels[first], labels[second])), shape=(len(files),) * 2)
        labels = connected_components(links, directed=False)[1][labels]

    members = defaultdict(list)
    for label, cut in zip(labels.tolist(), files, strict=True):
        members[label].append(cut)
    return [group for group in members.values() if len(group) > 1]


def _alike_pairs(thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    """For each sort, the indices [2, pairs] of pictures, from their thumbnails [pictures, margins, side, side, 3]."""
    mirrored = thumbnails[:, :1, :, ::-1]
    views = np.concatenate([thumbnails, mirrored], axis=1)
    vectors, kept = _unit_gradients(views.reshape(-1, *views.shape[2:]))
    owners = kept // views.shape[1]
    # Two cropped views that match say nothing of what was cut from both.
    is_whole = np.isin(kept % views.shape[1], (0, views.shape[1] - 1))

    rng = np.random.default_rng(0)
    place_values = 2 ** np.arange(_PLANES)
    for _ in range(_SORTS):
        planes = rng.standard_normal((vectors.shape[1], _PLANES), np.float32)
        order = np.argsort((vectors @ planes > 0) @ place_values, kind="stable")
        pairs = [np.empty((2, 0), int)]
        for start in range(0, len(order), _BLOCK):
            indices = order[start : start + _BLOCK + _NEIGHBOURS]
            block = vectors[indices]
            for distance in range(1, _NEIGHBOURS + 1):
                first = indices[:-distance]
                second = indices[distance:]
                is_alike = np.einsum("ij,ij->i", block[:-distance], block[distance:]) >= _ALIKE
                is_alike &= (owners[first] != owners[second]) & (is_whole[first] | is_whole[second])
                pairs.append(owners[np.stack([first, second])[:, is_alike]])
        yield np.concatenate(pairs, axis=1)


def _unit_gradients(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A vector for each thumbnail that is not flat, and the indices of those."""
    pixels = thumbnails.astype(np.int16)
    changes = [np.diff(pixels, axis=axis).reshape(len(pixels), -1) for axis in (1, 2)]
    vectors = np.concatenate(changes, axis=1).astype(np.float32)
    norms = np.linalg.norm(vectors, axis=1)
    kept = np.flatnonzero(norms >= _FLAT)
    vectors /= np.maximum(norms, 1)[:, None]
    return vectors[kept], kept
