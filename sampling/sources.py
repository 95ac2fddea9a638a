"""Pairs the prompts and the lists on Preview Settings' sockets by position, into what each preview is made from."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ..host.protocols import Conditioning
from ..host.sampling import LatentDict
from .settings import PreviewSettings


@dataclass(frozen=True, eq=False)
class Sockets:
    """An item for each preview, or one for all, or none. Pixels are [frames, height, width, 3]."""

    positive_conditioning: Sequence[Conditioning] = ()
    negative_conditioning: Sequence[Conditioning] = ()
    latent: Sequence[LatentDict] = ()
    controls: Sequence[Sequence[Tensor]] = ()  # such a list for each socket
    control_video: Sequence[Tensor] = ()
    first_frame: Sequence[Tensor] = ()
    last_frame: Sequence[Tensor] = ()

    def pictures(self) -> dict[str, Sequence[Tensor]]:
        """Those that are connected, by the name of the input."""
        lists = {f"control_{number}": pictures for number, pictures in enumerate(self.controls, 1)}
        lists |= {"control_video": self.control_video, "first_frame": self.first_frame, "last_frame": self.last_frame}
        return {name: items for name, items in lists.items() if items}

    def connected(self) -> dict[str, Sequence[object]]:
        lists: dict[str, Sequence[object]] = {
            "positive_conditioning": self.positive_conditioning,
            "negative_conditioning": self.negative_conditioning,
            "latent": self.latent,
            **self.pictures(),
        }
        return {name: items for name, items in lists.items() if items}


@dataclass(frozen=True, eq=False)
class Source:
    """What one preview is made from."""

    prompt: str  # only its caption, if it has a `positive`
    positive: Conditioning | None
    negative: Conditioning | None
    latent: LatentDict | None
    controls: tuple[Tensor, ...]
    control_video: Tensor | None
    first_frame: Tensor | None
    last_frame: Tensor | None


def pair(settings: PreviewSettings, sockets: Sockets) -> list[Source]:
    """Refuses all that can be refused without the model."""
    _check_nothing_conflicts(settings, sockets)
    lengths = {name: len(items) for name, items in sockets.connected().items()}
    # Beside a list, a repeated line holds a place.
    prompts = settings.prompt_lines if max(lengths.values(), default=1) > 1 else settings.prompt_list
    lengths["prompts"] = len(prompts)

    count = max(lengths.values())
    if any(1 < length < count for length in lengths.values()):
        listed = ", ".join(f"`{name}` has {length}" for name, length in lengths.items() if length > 1)
        raise ValueError(f"Previews pair their inputs by position, but {listed}. Give each {count}, or one for all.")
    return [
        Source(
            prompt=_at(prompts, index) or f"Preview {index + 1}",
            positive=_at(sockets.positive_conditioning, index),
            negative=_at(sockets.negative_conditioning, index),
            latent=_at(sockets.latent, index),
            controls=tuple(pictures[index % len(pictures)] for pictures in sockets.controls),
            control_video=_at(sockets.control_video, index),
            first_frame=_at(sockets.first_frame, index),
            last_frame=_at(sockets.last_frame, index),
        )
        for index in range(count)
    ]


def _at[Item](items: Sequence[Item], index: int) -> Item | None:
    return items[index % len(items)] if items else None


def _check_nothing_conflicts(settings: PreviewSettings, sockets: Sockets) -> None:
    if not settings.prompt_list and not sockets.positive_conditioning:
        raise ValueError("Type at least one prompt into `prompts`, or connect `positive_conditioning`.")
    if settings.denoise < 1 and not sockets.latent:
        raise ValueError("`denoise` under 1 keeps some of a `latent`, but none is connected. Connect one, or set 1.")
    if settings.negative.strip() and sockets.negative_conditioning:
        raise ValueError("`negative_conditioning` takes the place of `negative`. Clear one, or disconnect the other.")

    for_prompts = [*sockets.pictures(), *(["lyrics"] if settings.lyrics.strip() else [])]
    if for_prompts and sockets.positive_conditioning:
        raise ValueError(
            f"`{for_prompts[0]}` goes with `prompts`, but `positive_conditioning` is used as it comes. Give it to the "
            "nodes that make that conditioning instead."
        )
