"""Turns a dataset into training data, and encodes only what the cache lacks."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import last_encoding
from .cache import Cache, key_of
from .data import Data, EncodedPrompt, Example, Variant
from .encoders import Encoders, Identities
from .health.report import report
from .health.survey import Findings, Survey
from .items import Dataset
from .jobs import Caption, EncodeJob, jobs_for
from .latents import cache_latents
from .media.cuts import Progress
from .media.plan import plan_cuts
from .released.examples import read_as_released
from .texts import cache_captions

_REPORT_LINES = 20  # in each section. Preview Dataset lists all.


def encode(
    dataset: Dataset, encoders: Encoders, folder: Path, limit: int, progress: Progress, purpose: str = "encode"
) -> tuple[Data, str]:
    """The encoded data, and a report for the user. The cache in `folder` is kept to `limit` bytes."""
    cache = open_cache(dataset, folder, purpose)
    try:
        findings, jobs = _fill_cache(dataset, encoders, cache, progress)
        if cache.bytes_in_use() > limit:
            note = f"This dataset alone takes {cache.bytes_in_use() / 1e9:.1f} GB of cache, over the limit."
            findings = replace(findings, plan=replace(findings.plan, notes=(note, *findings.plan.notes)))
        overflow = last_encoding.remember(dataset, encoders.geometry, partial(_overflow, encoders, cache))
        text = report(dataset, findings, overflow, _REPORT_LINES)
    finally:
        cache.close(limit)

    twin_of = {cut.item.name: twins[0].item.name for twins in findings.twins for cut in twins}
    without_weights = encoders.identities.without_weights()
    examples = tuple(_example(of_one_cut, twin_of, encoders, without_weights, cache) for of_one_cut in jobs)
    signatures = encoders.identities.signatures_for({example.inputs for example in examples})
    cuts = findings.plan.cuts
    as_released = partial(read_as_released, dataset.origins, cuts, *encoders.as_released, folder)
    return Data(examples, keep_alive=(cache,), as_released=as_released, signatures=signatures), text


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
        _fill_cache(part, encoders, cache, progress)


def open_cache(dataset: Dataset, folder: Path, purpose: str) -> Cache:
    """The cache, with an index that is named after `purpose` and the dataset's first folder."""
    if not dataset.items:
        raise ValueError("The dataset is empty. Type a folder into Load Dataset's `folder`.")
    first_folder = min(item.folder_name for item in dataset.items)
    return Cache(folder, f"{purpose} {first_folder}")


def _fill_cache(
    dataset: Dataset, encoders: Encoders, cache: Cache, progress: Progress
) -> tuple[Findings, list[list[EncodeJob]]]:
    """What was found, and the finished jobs of each cut.

    All pictures are encoded before all captions, so that the VAE and the text encoder are each loaded once.
    """
    plan = plan_cuts(dataset, encoders.geometry, cache, progress)
    planned = {cut: jobs_for(cut, encoders.identities) for cut in plan.cuts}
    survey = Survey(plan, cache)
    cache_latents([job for jobs in planned.values() for job in jobs], survey, encoders, cache, progress)

    findings = survey.findings()
    # A cut is new if its role has changed to go with a twin's.
    jobs_by_cut = [planned.get(cut) or jobs_for(cut, encoders.identities) for cut in findings.plan.cuts]
    cache_captions([job for jobs in jobs_by_cut for job in jobs], encoders, cache, progress)
    return findings, jobs_by_cut


def _overflow(encoders: Encoders, cache: Cache, caption: str) -> str:
    key = key_of(encoders.identities.text(caption, None))
    answer = cache.recall("overflow", key)
    if answer is None:
        answer = encoders.overflow(caption)
        cache.record("overflow", key, answer)
    return answer


def _example(
    jobs: Sequence[EncodeJob], twin_of: Mapping[str, str], encoders: Encoders, without_weights: Identities, cache: Cache
) -> Example:
    """The example of one cut, from its finished jobs."""
    cut = jobs[0].cut
    variants = tuple(_variant(job, encoders, cache) for job in jobs)
    example = Example.of(cut, variants, jobs[0].captions[0].text, jobs[0].inputs)
    source = key_of([job.keys_with(without_weights) for job in jobs])
    return replace(example, twin_of=twin_of.get(cut.item.name, ""), source=source)


def _variant(job: EncodeJob, encoders: Encoders, cache: Cache) -> Variant:
    def encoded(caption: Caption) -> EncodedPrompt:
        prompt = None if job.text_sees else encoders.escape_brackets(caption.text)
        return EncodedPrompt(cache[caption.key], prompt)

    return job.variant(cache[job.visual_key], encoded)
