"""What one row of the table of workflows says, and which of a sample's inputs follow from it."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from ...dataset.given import Input
from ..protocols import DiffusionModel
from . import text_steps, visual_steps
from .sound import EmptyAudio

OWN_NODES = "build the conditioning with the model's own nodes, and use Dataset From Latents"

# How the user takes each input away. The others are never refused: a mask still weighs the loss.
_REMEDIES = {
    Input.CONTROLS: "Take the control pictures away",
    Input.CONTROL_VIDEO: "Take the control videos away",
    Input.FIRST_FRAME: "Turn `first_frame` off",
    Input.LAST_FRAME: "Turn `last_frame` off",
    Input.SOUND: "Disconnect `audio_vae`",
}


@dataclass(frozen=True)
class Workflow:
    """The nodes with which ComfyUI's own workflow conditions a model."""

    key: str | None  # stands for it in the cache. Give a new one whenever its steps would give other values.
    families: tuple[str, ...] = ()  # classes in `comfy.supported_models`, without their subclasses
    when: Callable[[DiffusionModel], bool] = lambda model: True  # for a family that holds several kinds of model

    takes: Set[Input] = frozenset()
    takes_unasked: Set[Input] = frozenset()  # the frames that every clip gives it
    exclusive: Set[Input] = frozenset()  # each of these cannot go with a first or last frame
    most_controls: int = 16
    scales_controls: bool = False  # its node chooses their size, so they come at their own
    reference_method: str | None = None

    text: text_steps.TextStep = text_steps.plain
    text_sees: Set[Input] = frozenset()
    # The class of the CLIP's tokenizer, if the text encoder sees more than the prompt. Encode Dataset has no MODEL.
    tokenizer: str | None = None

    visual: visual_steps.VisualStep = visual_steps.unchanged
    always: bool = False  # whether a sample with no inputs also needs more than its latent
    empty_audio: EmptyAudio | None = None
    is_audio_only: bool = False
    takes_song_facts: bool = False  # tempo, key, time signature and language
    invents_codes: bool = False  # its text node can add audio codes, which are not those of the song

    def select(self, offered: Set[Input], is_clip: bool) -> frozenset[Input]:
        """What the model gets of a sample that offers these."""
        unasked = self.takes_unasked if is_clip else frozenset()
        return frozenset(offered & self.takes | unasked)

    def check(self, offered: Set[Input], controls: int, model: str, sample: str) -> None:
        """Raises ValueError for what the model cannot be given."""
        for kind, remedy in _REMEDIES.items():
            if kind in offered and kind not in self.takes:
                raise ValueError(f"Graft cannot give {model} the {kind} of {sample}. {remedy}, or {OWN_NODES}.")
        if offered & self.exclusive and offered & {Input.FIRST_FRAME, Input.LAST_FRAME}:
            raise ValueError(
                f"Graft cannot give {model} both a {min(offered & self.exclusive)} and a first or last frame, as "
                f"{sample} has. Take one away, or {OWN_NODES}."
            )
        if controls > self.most_controls:
            raise ValueError(f"{sample} has {controls} control pictures, but {model} takes {self.most_controls}.")
