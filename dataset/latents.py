"""Runs the VAE over the pictures and clips that the cache lacks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing

import torch.nn.functional as F
from torch import Tensor

from .cache import Cache
from .data import Visual
from .encoders import Encoders
from .health.survey import Survey
from .items import Item
from .jobs import EncodeJob
from .media.cuts import Bucket, Cut, Progress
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
                if len(batch) == _batch_size(cut.bucket):
                    encode_batch()
    encode_batch()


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
    del pixels  # a clip's are large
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
