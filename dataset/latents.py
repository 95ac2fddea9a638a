"""Runs the VAE over the pictures and clips that the cache lacks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import batched

import torch.nn.functional as F
from torch import Tensor

from .cache import Cache
from .data import Visual
from .encoders import Encoders
from .items import Item
from .jobs import EncodeJob
from .media.cuts import Bucket, Cut, Progress, Unusable
from .media.decode import Decoded, decode_cut
from .media.pictures import to_tensor
from .prefetch import THREADS, prefetch

# The most that the VAE is given at a time. Larger batches are no faster.
_BATCH_PIXELS = 1024 * 1024
_BATCH_PICTURES = 16


def cache_latents(jobs: Sequence[EncodeJob], encoders: Encoders, cache: Cache, progress: Progress) -> dict[Item, str]:
    """Encode and store each job's `Visual` unless it is cached. Returns the items that failed, with the reasons."""
    missing = {job.visual_key: job for job in jobs if not cache.find(job.visual_key)}  # copies of a file share a key
    batches = _batches(list(missing.values()))
    queue = [job for batch in batches for job in batch]
    # Threads decode while the VAE works. One is enough for clips, which are large, and FFmpeg has its own threads.
    threads = 1 if any(job.cut.frames > 1 for job in queue) else THREADS

    failures: dict[str, str] = {}  # by cache key
    done = 0
    with closing(prefetch(lambda job: decode_cut(job.cut, job.flip), queue, threads)) as results:
        for batch in batches:
            usable = []
            for job in batch:
                result = next(results)
                if isinstance(result, Unusable):
                    failures[job.visual_key] = str(result)
                else:
                    usable.append((job, result))
            if usable:
                _encode_batch(usable, encoders, cache)
            done += len(batch)
            progress(done, len(queue))
    return {job.cut.item: failures[job.visual_key] for job in jobs if job.visual_key in failures}


def _batches(jobs: Sequence[EncodeJob]) -> list[tuple[EncodeJob, ...]]:
    """Batches for the VAE, each from one bucket."""
    by_bucket = defaultdict(list)
    for job in jobs:
        by_bucket[job.cut.bucket].append(job)
    batches: list[tuple[EncodeJob, ...]] = []
    for bucket in sorted(by_bucket):
        batches += batched(by_bucket[bucket], _batch_size(bucket))
    return batches


def _batch_size(bucket: Bucket) -> int:
    width, height, frames = bucket
    if frames > 1:  # a video VAE reads all the frames that it is given as one clip
        return 1
    fitting = _BATCH_PIXELS // (width * height)
    return max(1, min(fitting, _BATCH_PICTURES))


def _encode_batch(batch: Sequence[tuple[EncodeJob, Decoded]], encoders: Encoders, cache: Cache) -> None:
    pixels = to_tensor([frame for _, decoded in batch for frame in decoded.frames])  # [count, height, width, 3]
    first_job, _ = batch[0]
    latents = encoders.encode_video(pixels) if first_job.cut.frames > 1 else encoders.encode_pictures(pixels)
    for (job, decoded), latent in zip(batch, latents.split(1), strict=True):
        cache.store(job.visual_key, _visual(job.cut, decoded, latent, encoders))


def _visual(cut: Cut, decoded: Decoded, latent: Tensor, encoders: Encoders) -> Visual:
    """Put a latent [1, channels, ..., height, width] together with its mask and its visual conditioning."""
    controls = [to_tensor([control]) for control in decoded.controls]
    extras = dict(encoders.references(controls))
    if cut.clip and cut.frames > 1:
        extras["frame_rate"] = cut.clip.fps
    if cut.gives_first_frame:
        extras.update(encoders.first_frame_conditioning(to_tensor(decoded.frames)))
    _check_finite(cut.item, latent, extras)

    visual: Visual = {"latent": latent, "extras": extras}
    if cut.gives_first_frame:
        visual["first_frame_given"] = True
    if decoded.mask is not None:
        height, width = latent.shape[-2:]
        mask = to_tensor([decoded.mask])  # [1, picture height, picture width]
        visual["mask"] = F.adaptive_avg_pool2d(mask, (height, width))[0]
    return visual


def _check_finite(item: Item, latent: Tensor, extras: Mapping[str, object]) -> None:
    outputs = [latent, *extras.values()]
    reference_latents = extras.get("reference_latents")
    if isinstance(reference_latents, Sequence):
        outputs += reference_latents
    if not all(output.isfinite().all() for output in outputs if isinstance(output, Tensor)):
        raise ValueError(
            f"The VAE gave NaN or infinite values for {item.name}. Start ComfyUI with --fp32-vae, "
            "or use a VAE that is safe in fp16."
        )
