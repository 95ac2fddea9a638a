"""Runs the text encoder once for each caption that the cache lacks."""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing

from .cache import Cache
from .encoders import Encoders
from .given import Given, Input
from .inputs import given_by, given_by_words
from .jobs import Caption, EncodeJob
from .media.cuts import Cut, Progress, Unusable
from .media.decode import decode_cuts

type _Missing = tuple[EncodeJob, Caption]


def cache_captions(jobs: Sequence[EncodeJob], encoders: Encoders, cache: Cache, progress: Progress) -> None:
    missing = {
        caption.key: (job, caption) for job in jobs for caption in job.all_captions if not cache.find(caption.key)
    }
    with closing(_with_what_is_seen(missing)) as tasks:
        for done, (job, caption, given) in enumerate(tasks, 1):
            embedding, extras = encoders.text(caption.text, given)
            if not embedding.isfinite().all():
                name = job.cut.item.name
                raise ValueError(f"The text encoder gave NaN or infinite values for the caption of {name}.")
            cache.store(caption.key, (embedding, extras))
            progress(done, len(missing))


def _with_what_is_seen(missing: Mapping[str, _Missing]) -> Generator[tuple[EncodeJob, Caption, Given], None, None]:
    """A cut is decoded again only if the text encoder sees its pictures."""
    by_cut: dict[Cut, list[_Missing]] = defaultdict(list)
    for job, caption in missing.values():
        if job.text_sees - {Input.LYRICS}:
            by_cut[job.cut].append((job, caption))
        else:
            yield job, caption, given_by_words(job.cut)

    with closing(decode_cuts(list(by_cut))) as results:
        for cut, decoded in results:
            if isinstance(decoded, Unusable):
                raise ValueError(f"{cut.item.name} changed while it was being encoded: {decoded}. Run again.")
            for job, caption in by_cut[cut]:
                yield job, caption, given_by(cut, decoded.mirrored() if job.flip else decoded, job.text_sees)
