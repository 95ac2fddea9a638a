"""Cuts the sound of all of a file's clips or excerpts in one pass, and holds little more than the longest of them."""

from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path

import numpy as np
import torch

from .. import limits
from ..given import Sound
from .audio import Chunk, file_chunks, soundtrack_chunks
from .cuts import Cut, Unusable

_SILENCE = 1e-4  # -80 dB, which is above the dither of 16 bits
_MOST_MISSING = 0.25  # the share of a clip that may be filled with zeros
_NORMALISED_PEAK = 0.999


class SoundReader:
    """For cuts that share their sound's file. Each is read once, in about the order of their ends."""

    def __init__(self, cuts: Sequence[Cut]) -> None:
        self._chunks = _chunks(cuts)
        self._by_start = deque(sorted(cuts, key=lambda cut: cut.span))
        self._unread = set(cuts)
        self._held: deque[Chunk] = deque()
        self._latest: Chunk | None = None
        self._peak: float | None = None
        self._failure: Exception | None = None

    def close(self) -> None:
        self._chunks.close()

    def read(self, cut: Cut) -> Sound:
        """Raises Unusable with a clause about the sound, such as "is silent"."""
        while self._by_start[0] not in self._unread:
            self._by_start.popleft()
        self._unread.remove(cut)
        start, seconds = cut.span
        self._hold(self._by_start[0].span[0], start + seconds)
        if self._latest is None:
            raise Unusable("cannot be decoded")

        rate = self._latest.rate
        if rate > limits.SAMPLE_RATE:
            raise Unusable(f"is over the limit of {limits.SAMPLE_RATE:,} samples a second")
        waveform, missing = self._assemble(round(start * rate), round(seconds * rate))
        if missing > _MOST_MISSING:
            raise Unusable("cannot be decoded" if self._failure else "is missing for over a quarter of the time")
        np.nan_to_num(waveform, copy=False)
        if max(waveform.max(), -waveform.min()) < _SILENCE:
            raise Unusable("is silent")
        if cut.clip and cut.item.rules.sound.normalise:
            waveform *= _NORMALISED_PEAK / self._whole_peak(cut)
        return Sound(torch.from_numpy(waveform).clamp_(-1, 1), rate)

    def _hold(self, start: float, end: float) -> None:
        """Decode up to `end`, and let go of what is before `start`. Both are in seconds."""
        while True:
            while self._held and self._held[0].end < start * self._held[0].rate:
                self._held.popleft()
            if self._latest and self._latest.end > end * self._latest.rate + 1:
                return
            chunk = self._next_chunk()
            if chunk is None:
                return
            self._latest = chunk
            self._held.append(chunk)

    def _next_chunk(self) -> Chunk | None:
        try:
            return next(self._chunks, None)
        except MemoryError:
            raise
        except Exception as error:  # decoders raise all kinds
            self._failure = error
            return None

    def _assemble(self, first: int, count: int) -> tuple[np.ndarray, float]:
        """These samples [2, count], and the share of them that the file lacks."""
        waveform = np.zeros((2, count), np.float32)
        is_filled = np.zeros(count, bool)
        for chunk in self._held:
            left = max(chunk.position, first)
            right = min(chunk.end, first + count)
            if left < right:
                place = slice(left - first, right - first)
                waveform[:, place] = chunk.samples[:, left - chunk.position : right - chunk.position]
                is_filled[place] = True
        return waveform, 1 - np.count_nonzero(is_filled) / count

    def _whole_peak(self, cut: Cut) -> float:
        if self._peak is None:
            self._peak = max(float(np.abs(np.nan_to_num(chunk.samples)).max()) for chunk in _chunks([cut]))
        return self._peak


def _chunks(cuts: Sequence[Cut]) -> Generator[Chunk, None, None]:
    """Nothing is opened until a chunk is asked for. A soundtrack in a file of its own starts with the first frame."""
    cut = cuts[0]
    source = cut.item.soundtrack or cut.item.source
    assert isinstance(source, Path)
    is_inside_video = cut.clip and not cut.item.soundtrack
    yield from soundtrack_chunks(source) if is_inside_video else file_chunks(source)
