"""Turns a dataset into training data, and encodes only what the cache lacks."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from .cache import Cache
from .data import Data, EncodedPrompt, Example, Variant
from .encoders import Encoders
from .items import Dataset
from .jobs import Caption, EncodeJob, jobs_for
from .latents import cache_latents
from .media.cuts import Progress
from .media.decode import decode_controls
from .media.pictures import to_tensor
from .media.plan import plan_cuts
from .report import summary


def encode(dataset: Dataset, encoders: Encoders, folder: Path, limit: int, progress: Progress) -> tuple[Data, str]:
    """The encoded data, and a summary for the user. The cache in `folder` is kept to `limit` bytes.

    All pictures are encoded before all captions, so that the VAE and the text encoder are each loaded once.
    """
    cache = open_cache(dataset, folder, "encode")
    try:
        plan = plan_cuts(dataset, encoders.geometry, cache, progress)
        jobs_by_cut = [jobs_for(cut, encoders) for cut in plan.cuts]
        failures = cache_latents(_flatten(jobs_by_cut), encoders, cache, progress)

        plan = plan.without(failures)
        jobs_by_cut = [jobs for jobs in jobs_by_cut if jobs[0].cut.item not in failures]
        _cache_captions(_flatten(jobs_by_cut), encoders, cache, progress)
    finally:
        cache.close(limit)

    if cache.bytes_in_use() > limit:
        note = f"This dataset alone takes {cache.bytes_in_use() / 1e9:.1f} GB of cache, over the limit."
        plan = replace(plan, notes=(*plan.notes, note))
    examples = tuple(_example(jobs, encoders, cache) for jobs in jobs_by_cut)
    return Data(examples, keep_alive=(cache,)), summary(plan, max_lines=5)


def encode_part(
    dataset: Dataset, encoders: Encoders, folder: Path, progress: Progress, number: int, count: int
) -> None:
    """Fill the cache with part `number` of `count`, while other processes fill it with the other parts."""
    part = Dataset(dataset.items[number::count])
    if not part.items:
        return
    cache = open_cache(part, folder, f"part {number}")
    # `encode` runs afterwards, meets the same error, and reports it for the whole dataset.
    with closing(cache), suppress(ValueError):
        plan = plan_cuts(part, encoders.geometry, cache, progress)
        jobs = _flatten([jobs_for(cut, encoders) for cut in plan.cuts])
        cache_latents(jobs, encoders, cache, progress)
        _cache_captions(jobs, encoders, cache, progress)


def open_cache(dataset: Dataset, folder: Path, purpose: str) -> Cache:
    """The cache, with an index that is named after `purpose` and the dataset's first folder."""
    if not dataset.items:
        raise ValueError("The dataset is empty. Type a folder into Load Dataset's `folder`.")
    first_folder = min(item.folder_name for item in dataset.items)
    return Cache(folder, f"{purpose} {first_folder}")


def _flatten(jobs_by_cut: Sequence[Sequence[EncodeJob]]) -> list[EncodeJob]:
    return [job for jobs in jobs_by_cut for job in jobs]


def _cache_captions(jobs: Sequence[EncodeJob], encoders: Encoders, cache: Cache, progress: Progress) -> None:
    """Run the text encoder once for each caption that the cache lacks."""
    missing = {}
    for job in jobs:
        for caption in job.all_captions:
            if not cache.find(caption.key):
                missing[caption.key] = (job, caption)

    for done, (job, caption) in enumerate(missing.values(), 1):
        controls = []
        if encoders.geometry.full_size_controls:
            controls = [to_tensor([control]) for control in decode_controls(job.cut, job.flip)]
        embedding, extras = encoders.text(caption.text, controls)
        if not embedding.isfinite().all():
            raise ValueError(f"The text encoder gave NaN or infinite values for the caption of {job.cut.item.name}.")
        cache.store(caption.key, (embedding, extras))
        progress(done, len(missing))


def _example(jobs: Sequence[EncodeJob], encoders: Encoders, cache: Cache) -> Example:
    """The example of one cut, from its finished jobs."""
    cut = jobs[0].cut
    options = cut.item.options
    return Example(
        name=cut.item.name,
        variants=tuple(_variant(job, encoders, cache) for job in jobs),
        bucket=cut.bucket,
        role=options.role,
        repeats=options.repeats,
        caption_dropout=options.caption_dropout,
        caption=jobs[0].captions[0].text,
        options=options,
    )


def _variant(job: EncodeJob, encoders: Encoders, cache: Cache) -> Variant:
    text_encoder_saw_controls = job.cut.controls and encoders.geometry.full_size_controls

    def encoded(caption: Caption) -> EncodedPrompt:
        prompt = None if text_encoder_saw_controls else encoders.escape_brackets(caption.text)
        return EncodedPrompt(cache[caption.key], prompt)

    return Variant(
        visual=cache[job.visual_key],
        texts=tuple(map(encoded, job.captions)),
        no_text=encoded(job.empty_caption) if job.empty_caption else None,
        class_text=encoded(job.class_caption) if job.class_caption else None,
    )
