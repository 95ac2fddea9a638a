"""Encodes what the cache lacks, and turns a dataset into data."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .cache import Cache, key_of
from .captions import class_caption, wordings
from .data import Data, EncodedPrompt, Example, Variant
from .items import Dataset, Item, nothing_usable
from .media.cuts import THREADS, Cut, Cutter, Decoded, Geometry, Progress, Unusable, decode, decode_controls
from .prefetch import prefetch
from .report import summary

_BATCH_PIXELS = 1 << 20  # for the VAE at a time. More is no faster.


class Encoders(Protocol):
    """The VAE and the text encoder. Pictures are [count, height, width, 3] in 0..1."""

    geometry: Geometry

    def visual_identity(self, controls: bool, first_frame: bool) -> Any: ...
    def text_identity(self, caption: str, controls: Any) -> Any: ...
    def literal(self, caption: str) -> str: ...
    def stills(self, pictures: Tensor) -> Tensor: ...
    def clip(self, frames: Tensor) -> Tensor: ...
    def references(self, controls: Sequence[Tensor]) -> dict[str, Any]: ...
    def start(self, frames: Tensor) -> dict[str, Any]: ...
    def text(self, caption: str, controls: Sequence[Tensor]) -> tuple[Tensor, dict[str, Any]]: ...


@dataclass(frozen=True, slots=True)
class _Job:
    """A variant, by the keys of its parts."""

    cut: Cut
    flip: bool
    visual: str
    texts: dict[str, str]  # by caption
    others: dict[str, tuple[str, str]]  # the caption and key of the variant's other texts, by field


def _floats(images: Sequence[Image.Image]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).float().div_(255)


def _gives_first_frame(cut: Cut) -> bool:
    return cut.item.options.first_frame and cut.bucket[2] > 1


def _jobs(cut: Cut, encoders: Encoders) -> list[_Job]:
    options, jobs = cut.item.options, []
    identity = encoders.visual_identity(bool(cut.controls), _gives_first_frame(cut))
    for flip in (False, True) if options.flip and options.role != "validation" else (False,):
        visual = key_of(identity, cut.crop, cut.clip, cut.mask, options.alpha_mask, cut.controls, flip)
        controls = (cut.controls, flip) if cut.controls else None
        texts = {caption: key_of(encoders.text_identity(caption, controls)) for caption in wordings(cut.item)}
        captions = {"no_text": "" if options.caption_dropout else None, "class_text": class_caption(cut.item)}
        others = {n: (c, key_of(encoders.text_identity(c, controls))) for n, c in captions.items() if c is not None}
        jobs.append(_Job(cut, flip, visual, texts, others))
    return jobs


def _batches(jobs: Sequence[_Job]) -> Iterator[list[_Job]]:
    """Stills of one size go together. A video VAE would read a batch as one clip, so clips go alone."""
    for (width, height, frames), group in groupby(sorted(jobs, key=lambda j: j.cut.bucket), lambda j: j.cut.bucket):
        size = 1 if frames > 1 else min(16, max(1, _BATCH_PIXELS // (width * height)))
        yield from map(list, batched(group, size))


def _visual(job: _Job, decoded: Decoded, latent: Tensor, encoders: Encoders) -> dict[str, Any]:
    extras = encoders.references([_floats([control]) for control in decoded.controls])
    visual: dict[str, Any] = {"latent": latent, "extras": extras}
    if job.cut.clip and job.cut.clip.frames > 1:
        extras["frame_rate"] = job.cut.clip.fps
    if _gives_first_frame(job.cut):
        extras |= encoders.start(_floats(decoded.frames))
        visual["first_frame_given"] = True
    if decoded.mask:
        visual["mask"] = F.adaptive_avg_pool2d(_floats([decoded.mask]), (latent.shape[-2], latent.shape[-1]))[0]
    made = [latent, *extras.get("reference_latents", ()), *(v for v in extras.values() if isinstance(v, Tensor))]
    if not all(tensor.isfinite().all() for tensor in made):
        raise ValueError(
            f"The VAE gave NaN or infinite values for {job.cut.item.name}. Start ComfyUI with --fp32-vae, "
            "or use a VAE that is safe in fp16."
        )
    return visual


def _encode_visuals(jobs: Sequence[_Job], encoders: Encoders, cache: Cache, progress: Progress) -> dict[Item, str]:
    """Decodes in threads while the VAE works. Returns why each item that failed did."""
    batches = list(_batches(list({job.visual: job for job in jobs if not cache.find(job.visual)}.values())))
    queue, done = [job for batch in batches for job in batch], 0
    failed: dict[str, str] = {}
    threads = 1 if any(job.cut.bucket[2] > 1 for job in queue) else THREADS  # clips are large, and FFmpeg has threads
    with closing(prefetch(lambda job: decode(job.cut, job.flip), queue, threads)) as results:
        for batch in batches:
            pairs = list(zip(batch, results, strict=False))
            failed |= {job.visual: str(result) for job, result in pairs if isinstance(result, Unusable)}
            if good := [(job, result) for job, result in pairs if isinstance(result, Decoded)]:
                pixels = _floats([frame for _, decoded in good for frame in decoded.frames])
                latents = encoders.clip(pixels) if batch[0].cut.bucket[2] > 1 else encoders.stills(pixels)
                for (job, decoded), latent in zip(good, latents.split(1), strict=True):
                    cache.store(job.visual, _visual(job, decoded, latent, encoders))
            progress(done := done + len(batch), len(queue))
    return {job.cut.item: failed[job.visual] for job in jobs if job.visual in failed}


def _encode_texts(jobs: Sequence[_Job], encoders: Encoders, cache: Cache, progress: Progress) -> None:
    wanted = ((job, *pair) for job in jobs for pair in (*job.texts.items(), *job.others.values()))
    missing = {key: (job, caption) for job, caption, key in wanted if not cache.find(key)}
    for done, (key, (job, caption)) in enumerate(missing.items(), 1):
        controls = decode_controls(job.cut, job.flip) if encoders.geometry.full_size_controls else []
        entry = encoders.text(caption, [_floats([control]) for control in controls])
        if not entry[0].isfinite().all():
            raise ValueError(f"The text encoder gave NaN or infinite values for the caption of {job.cut.item.name}.")
        cache.store(key, entry)
        progress(done, len(missing))


def _example(jobs: Sequence[_Job], cache: Cache, encoders: Encoders) -> Example:
    cut = jobs[0].cut
    sees_controls = cut.controls and encoders.geometry.full_size_controls

    def encoded_prompt(caption: str, key: str) -> EncodedPrompt:
        return EncodedPrompt(cache[key], None if sees_controls else encoders.literal(caption))

    variants = tuple(
        Variant(
            cache[job.visual],
            tuple(encoded_prompt(*pair) for pair in job.texts.items()),
            **{name: encoded_prompt(*pair) for name, pair in job.others.items()},
        )
        for job in jobs
    )
    options = cut.item.options
    return Example(
        cut.item.name,
        variants,
        cut.bucket,
        options.role,
        options.repeats,
        options.caption_dropout,
        next(iter(jobs[0].texts)),
        options,
    )


def open_cache(dataset: Dataset, folder: Path, purpose: str) -> Cache:
    if not dataset.items:
        raise ValueError("The dataset is empty. Type a folder into Load Dataset's `folder`.")
    tops = {item.name.rpartition("/")[0] for item in dataset.items}
    return Cache(folder, f"{purpose} {min(tops)}")


def encode_part(
    dataset: Dataset, encoders: Encoders, folder: Path, progress: Progress, number: int, count: int
) -> None:
    """Fill the cache with one of `count` parts, while other processes fill it with the others."""
    part = Dataset(dataset.items[number::count])
    if part.items:
        cache = open_cache(part, folder, f"part {number}")
        with closing(cache), suppress(ValueError):  # `encode` reports it, with the whole dataset in view
            jobs = [
                job for cut in Cutter(part, encoders.geometry, cache, progress).cuts for job in _jobs(cut, encoders)
            ]
            _encode_visuals(jobs, encoders, cache, progress)
            _encode_texts(jobs, encoders, cache, progress)


def encode(dataset: Dataset, encoders: Encoders, folder: Path, limit: int, progress: Progress) -> tuple[Data, str]:
    """The data, and a summary of it. All pictures come before all text, so each model is loaded once."""
    cache = open_cache(dataset, folder, "encode")
    try:
        cutter = Cutter(dataset, encoders.geometry, cache, progress)
        variants = [_jobs(cut, encoders) for cut in cutter.cuts]
        failed = _encode_visuals([job for jobs in variants for job in jobs], encoders, cache, progress)
        cutter.skip(failed)
        if not cutter.cuts:
            raise nothing_usable("the dataset", cutter.skipped)
        variants = [jobs for jobs in variants if jobs[0].cut.item not in failed]
        _encode_texts([job for jobs in variants for job in jobs], encoders, cache, progress)
    finally:
        cache.close(limit)
    if cache.bytes_in_use() > limit:
        cutter.notes.append(f"This dataset alone takes {cache.bytes_in_use() / 1e9:.1f} GB of cache, over the limit.")
    return Data(tuple(_example(jobs, cache, encoders) for jobs in variants), keeps=(cache,)), summary(cutter, most=5)
