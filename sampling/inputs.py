"""What the Preview Settings node gives, and the way from that to previews for a model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from ..adapters.settings import NO_FILE
from ..dataset.data import Data
from ..dataset.given import EditChoices
from ..dataset.items import Dataset
from ..dataset.media.buckets import Size
from ..host.conditioning import Conditioner
from ..host.conditioning.geometry import check_audio_vae, is_for_audio
from ..host.encoding.encoders import require_clip
from ..host.encoding.visuals import streams_of
from ..host.preview_lora import PreviewLora
from ..host.progress import progress_bar
from ..host.protocols import CLIP, VAE, ClipVision, ModelPatcher
from ..host.sampling import beyond_the_view
from ..storage import digest
from .automatic import commonest_size, left_automatic, suited
from .experts import Expert, handover_step
from .own_samples import own_samples, with_trigger
from .previews import Decoder, Previews
from .scenes import Scene, SceneMaker
from .scoring.reference import Reference
from .settings import PreviewSettings
from .sources import Sockets, pair


@dataclass(frozen=True, eq=False)
class PreviewInputs:
    """Nothing is encoded yet, since that depends on the model."""

    settings: PreviewSettings
    clip: CLIP
    vae: VAE
    sockets: Sockets = field(default_factory=Sockets)
    audio_vae: VAE | None = None
    clip_vision: ClipVision | None = None
    dataset: Dataset | None = None
    trained_size: Size | None = None

    def __post_init__(self) -> None:
        require_clip(self.clip)
        if not self._is_left_to_the_data:
            pair(self.settings, self.sockets)
        if self.audio_vae:
            check_audio_vae(self.audio_vae)

    @property
    def decoder(self) -> Decoder:
        return Decoder(self.vae, self.audio_vae)

    @property
    def _is_left_to_the_data(self) -> bool:
        return not (self.settings.prompt_lines or self.sockets.connected())

    def following(self, data: Data) -> Self:
        """Previews have the size and the kind of edit that are trained, unless Preview Settings says otherwise."""
        triggers = [example.options.trigger for example in data.with_role("train") if example.options]
        sized = replace(self.with_trigger(triggers), trained_size=commonest_size(data))
        if self._is_left_to_the_data:
            prompts, sockets = own_samples(data)
            sized = replace(sized, settings=sized.settings.model_copy(update={"prompts": prompts}), sockets=sockets)
        if not (data.edit_choices and sized.sockets.controls):
            return sized
        choices = asdict(data.edit_choices)
        unset = {name: choice for name, choice in choices.items() if getattr(self.settings, name) == "automatic"}
        return replace(sized, settings=sized.settings.model_copy(update=unset))

    def with_trigger(self, triggers: Iterable[str]) -> Self:
        prompts = with_trigger(self.settings.prompts, triggers)
        return replace(self, settings=self.settings.model_copy(update={"prompts": prompts}))

    def settings_for(self, model: ModelPatcher) -> PreviewSettings:
        return suited(self.settings, model, self.trained_size, self.settings.lora)

    def scenes(self, model: ModelPatcher, trains_text: bool = False) -> list[Scene]:
        """This runs the CLIP and the VAE, which can then stay off the GPU."""
        maker = SceneMaker(model, self.settings_for(model), self._conditioner(model), self.clip, self.vae)
        scenes = []
        for source in pair(self.settings, self.sockets):
            scene = maker.make(source)
            scenes.append(maker.with_prompts(scene, source) if trains_text else scene)
        return scenes

    def loras(self, model: ModelPatcher, low_noise_model: ModelPatcher | None = None) -> list[PreviewLora | None]:
        """For each model that is given."""
        settings = self.settings
        files = [(settings.lora, model)]
        if low_noise_model:
            files.append((settings.low_noise_lora, low_noise_model))
        elif settings.low_noise_lora != NO_FILE:
            raise ValueError("Preview Settings has a `low_noise_lora`, but no `low_noise_model` is connected.")
        return [None if name == NO_FILE else PreviewLora(name, settings.lora_strength, own) for name, own in files]

    def for_model(self, model: ModelPatcher, trains_text: bool = False) -> Previews:
        """For a run. Call it before its context opens, so that a bad input stops it before any training."""
        (lora,) = self.loras(model)
        return self._previews(model, [lora], trains_text)

    def for_experts(self, high: ModelPatcher, low: ModelPatcher) -> tuple[Previews, Previews]:
        """For the runs of Wan 2.2's two experts. Each samples through the other too."""
        high_lora, low_lora = self.loras(high, low)
        previews = self._previews(high, [high_lora, low_lora])
        handover = handover_step(high, low, previews.scenes[0].request)
        return (
            replace(previews, lora=high_lora, other=Expert(low, low_lora, handover, goes_first=False)),
            replace(previews, lora=low_lora, other=Expert(high, high_lora, handover, goes_first=True)),
        )

    def notes(self, model: ModelPatcher, scenes: Sequence[Scene], loras: Sequence[PreviewLora | None]) -> list[str]:
        """A sentence on what was automatic, and one for each input that changes nothing or lacks its counterpart."""
        return [
            *self._notes_on_automatic(model),
            *self._notes_on_size(scenes[0]),
            *self._notes_on_encoders(model, scenes),
            *self._notes_on_loras(loras),
        ]

    def _previews(
        self, model: ModelPatcher, loras: Sequence[PreviewLora | None], trains_text: bool = False
    ) -> Previews:
        scenes = self.scenes(model, trains_text)
        for scene in scenes:
            _check_the_view_can_sample(scene)
        notes = self.notes(model, scenes, loras)
        if trains_text and any(scene.prompts[0] is None for scene in scenes):
            notes.append("Previews that are not from a prompt alone do not show what Text Settings train.")
        reference = self._reference()
        if reference:
            notes += reference.notes
        settings = self.settings_for(model)
        key = self._key(settings, loras, reference)
        return Previews(settings, key, scenes, self.decoder, loras[0], notes=notes, reference=reference)

    def _reference(self) -> Reference | None:
        if self.dataset is None or self.clip_vision is None or is_for_audio(self.vae):
            return None
        return Reference.of(self.dataset, self.clip_vision, progress_bar())

    def _key(self, settings: PreviewSettings, loras: Sequence[PreviewLora | None], reference: Reference | None) -> str:
        """With nothing but prompts, it is that of release 0.1.0."""
        more: dict[str, object] = {
            **self.sockets.connected(),
            "loras": [lora.digest for lora in loras if lora],
            "audio_vae": self.audio_vae is not None,
            "clip_vision": self.clip_vision is not None,
            "scored_against": reference.key if reference else None,
        }
        return digest(settings.for_key() | {name: value for name, value in more.items() if value})[:8]

    def _conditioner(self, model: ModelPatcher) -> Conditioner:
        choices = EditChoices(self.settings.edit_style, self.settings.reference_method)
        return Conditioner.for_model(model, self.vae, self.clip, self.audio_vae, self.clip_vision, choices)

    def _notes_on_automatic(self, model: ModelPatcher) -> Iterator[str]:
        if not left_automatic(self.settings):
            return
        settings = self.settings_for(model)
        has_size = not (self.sockets.latent or is_for_audio(self.vae))
        size = f"width {settings.width}, height {settings.height}, " if has_size else ""
        yield f"Previews use {size}steps {settings.steps} and cfg {settings.cfg:g}."

    def _notes_on_size(self, scene: Scene) -> Iterator[str]:
        settings = self.settings
        is_audio = is_for_audio(self.vae)
        if settings.seconds and not is_audio:
            yield "Previews ignore `seconds`, which is for audio models. `frames` is the length of a clip."
        if is_audio and settings.frames > 1:
            yield "Previews ignore `frames`, since this model makes audio. `seconds` is its length."
        elif settings.frames > 1 and streams_of(scene.request.latent["samples"])[0].ndim < 5:
            yield "Previews ignore `frames`, since they are stills."
        chooses_an_edit = EditChoices(settings.edit_style, settings.reference_method) != EditChoices()
        if chooses_an_edit and not self.sockets.controls:
            yield "Previews ignore `edit_style` and `reference_method`, since they have no control picture."

    def _notes_on_encoders(self, model: ModelPatcher, scenes: Sequence[Scene]) -> Iterator[str]:
        has_soundtrack = any(scene.request.latent["samples"].is_nested for scene in scenes)
        if has_soundtrack and not self.audio_vae:
            yield "Previews are silent, since Preview Settings has no `audio_vae`."
        if self.audio_vae and not has_soundtrack:
            yield "Previews ignore `audio_vae`, since their latent has no audio stream."
        has_frame = self.sockets.first_frame or self.sockets.last_frame
        if self.clip_vision and not (self.dataset or (has_frame and self._conditioner(model).parts.clip_vision)):
            yield (
                "Previews ignore `clip_vision`, which scores them if `dataset` is connected, and shows a first or last "
                "frame to a model that reads it."
            )
        if self.dataset and is_for_audio(self.vae):
            yield "Previews ignore `dataset` and `clip_vision`, since sound is not scored."
        elif self.dataset and not self.clip_vision:
            yield "Previews ignore `dataset`, since scoring them takes `clip_vision` too."

    def _notes_on_loras(self, loras: Sequence[PreviewLora | None]) -> Iterator[str]:
        for lora in filter(None, loras):
            if lora.unused:
                count = len(lora.unused)
                yield f"Previews leave out {count} tensors of {lora.name} that fit no layer, such as {lora.unused[0]}."
        if len(loras) == 2 and loras.count(None) == 1:
            yield "Only one expert has a LoRA for previews. The two are `lora` and `low_noise_lora`."
        if self.settings.lora_strength != 1 and not any(loras):
            yield "Previews ignore `lora_strength`, since they have no `lora`."


def _check_the_view_can_sample(scene: Scene) -> None:
    found = beyond_the_view([*scene.request.positive, *scene.request.negative])
    if found:
        raise ValueError(
            f"The conditioning of the preview {scene.caption!r} carries {' and '.join(found)}, which Graft cannot run "
            "during training. Take that out of it. Compare Checkpoints can sample it afterwards."
        )
