"""Runs the VAE over the pictures, clips and sound that the cache lacks."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from ..runtime.tree import map_leaves
from .cache import Cache
from .data import Visual
from .encoders import Encoders
from .given import Input
from .health.survey import Survey
from .inputs import given_by
from .items import Item
from .jobs import EncodeJob
from .keys import visual_key
from .media.cuts import Cut, Progress
from .media.decode import Decoded
from .media.pictures import to_tensor

# The most that the VAE is given at a time. Larger batches are no faster.
_BATCH_PIXELS = 1024 * 1024
_BATCH_PICTURES = 16


def cache_latents(
    jobs: Sequence[EncodeJob], survey: Survey, encoders: Encoders, cache: Cache, progress: Progress
) -> None:
    """Encode and store each job's `Visual` unless it is cached. The survey learns which cuts cannot be decoded."""
    missing = {job.visual_key: job for job in jobs if not cache.find(job.visual_key)}  # copies of a file share a key
    jobs_by_cut = defaultdict(list)
    for job in sorted(missing.values(), key=lambda job: job.cut.bucket):
        jobs_by_cut[job.cut].append(job)

    batch: list[tuple[EncodeJob, Decoded]] = []  # from one bucket

    def encode_batch() -> None:
        if batch:
            _encode_batch(batch, encoders, cache)
            batch.clear()

    with closing(survey.decode(jobs_by_cut, progress)) as results:
        for cut, decoded in results:
            if batch and batch[0][0].cut.bucket != cut.bucket:
                encode_batch()
            for job in jobs_by_cut[cut]:
                batch.append((job, decoded.mirrored() if job.flip else decoded))
                if len(batch) == _batch_size(cut):
                    encode_batch()
    encode_batch()


def _batch_size(cut: Cut) -> int:
    width, height, frames = cut.bucket
    if cut.excerpt or frames > 1:  # a video VAE reads all the frames that it is given as one clip
        return 1
    fitting = _BATCH_PIXELS // (width * height)
    return max(1, min(fitting, _BATCH_PICTURES))


def _encode_batch(batch: Sequence[tuple[EncodeJob, Decoded]], encoders: Encoders, cache: Cache) -> None:
    for (job, decoded), latent in zip(batch, _latents(batch, encoders, cache).split(1), strict=True):
        visual: Visual = {"latent": latent}
        if decoded.mask is not None:
            height, width = latent.shape[-2:]
            mask = to_tensor([decoded.mask])  # [1, picture height, picture width]
            visual["mask"] = F.adaptive_avg_pool2d(mask, (height, width))[0]
        soundtrack = decoded.sound if Input.SOUND in job.inputs else None
        visual = encoders.conditioned(visual, given_by(job.cut, decoded, job.inputs), soundtrack)
        map_leaves(visual, Tensor, partial(_check_finite, job.cut.item))
        cache.store(job.visual_key, visual)


def _latents(batch: Sequence[tuple[EncodeJob, Decoded]], encoders: Encoders, cache: Cache) -> Tensor:
    job, decoded = batch[0]
    if job.cut.excerpt:
        assert decoded.sound
        return encoders.encode_sound(decoded.sound)
    if job.cut.frames == 1:
        return encoders.encode_pictures(to_tensor([picture.frames[0] for _, picture in batch]))
    # A clip is slow to encode, and has been if only its conditioning is new.
    bare = cache.find(visual_key(encoders.identities.bare(), job.cut, job.flip))
    return bare.load()["latent"] if bare else encoders.encode_video(to_tensor(decoded.frames))


def _check_finite(item: Item, output: Tensor) -> None:
    if not output.isfinite().all():
        raise ValueError(
            f"The VAE gave NaN or infinite values for {item.name}. Start ComfyUI with --fp32-vae, "
            "or use a VAE that is safe in fp16."
        )
