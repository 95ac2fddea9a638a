"""Encodes a dataset before its model is known, and completes it when Train LoRA has the model.

Captions and latents do not depend on the model, and Encode Dataset has none. First frames, control videos and
soundtracks go to each model in its own way, so they wait.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...dataset.data import Data
from ...dataset.encode import encode, encode_part
from ...dataset.given import EditChoices, Input, Song
from ...dataset.inputs import offered_by
from ...dataset.items import Dataset
from ...dataset.media.cuts import Cut
from .. import folders
from ..conditioning.table import NEED_THEIR_OWN_NODES, family_name, reads_clip_vision
from ..conditioning.workflow import OWN_NODES
from ..progress import progress_bar
from ..protocols import DiffusionModel, ModelPatcher
from .encoders import Encoders

type Split = Callable[[Callable[[int, int], None]], None]  # has each rank do its part of some work, and waits for all


def encode_dataset(dataset: Dataset, encoders: Encoders, limit: int, split: Split) -> tuple[Data, str]:
    """The data, and a report for the user. The cache is kept to `limit` bytes."""
    workflow = encoders.identities.workflow
    if workflow.tokenizer:  # so that its node does not fail first
        most = max(dataset.items, key=lambda item: len(item.controls), default=None)
        if most:
            workflow.check(set(), len(most.controls), "this model", most.name)

    run = partial(_encode, dataset, limit, split)
    data, report = run(encoders, "encode")
    return replace(data, complete=partial(_complete, data, encoders.without_clip(), run)), report


def _encode(dataset: Dataset, limit: int, split: Split, encoders: Encoders, purpose: str) -> tuple[Data, str]:
    split(partial(encode_part, dataset, encoders, folders.cache(), progress_bar()))
    return encode(dataset, encoders, folders.cache(), limit, progress_bar(), purpose)


def _complete(
    data: Data, likely: Encoders, run: Callable[[Encoders, str], tuple[Data, str]], patcher: ModelPatcher
) -> Data:
    model = patcher.model
    own = likely.for_model(model)
    cuts = [example.cut for example in data.examples if example.cut]
    # One of each kind is enough to tell what the model gets.
    kinds = list({(offered_by(cut), cut.frames > 1, len(cut.controls)): cut for cut in reversed(cuts)}.values())
    _check(own, model, kinds)

    notes = (*_given(own, kinds), *_unused(likely, own, family_name(model), cuts))
    is_complete = all(_key(own, cut) == _key(likely, cut) for cut in kinds)
    completed = data if is_complete else run(own, "complete")[0]
    choices = None if own.choices == EditChoices() else own.choices
    return replace(completed, as_released=data.as_released, notes=notes, edit_choices=choices)


def _key(encoders: Encoders, cut: Cut) -> object:
    identities = encoders.identities
    return identities.visual(identities.inputs(cut))


def _check(encoders: Encoders, model: DiffusionModel, cuts: Sequence[Cut]) -> None:
    name = family_name(model)
    workflow = encoders.identities.workflow
    if name in NEED_THEIR_OWN_NODES:
        raise ValueError(f"{name} needs more than a caption, which a folder cannot give it. Please {OWN_NODES}.")
    if encoders.parts.audio_vae and Input.SOUND not in workflow.takes:
        raise ValueError(f"`audio_vae` is connected to Encode Dataset, but {name} makes no sound with its video.")
    for cut in cuts:
        if bool(cut.excerpt) != workflow.is_audio_only:
            kind = "sound" if cut.excerpt else "pictures"
            raise ValueError(
                f"The dataset was encoded with a VAE for {kind}, and Graft cannot train {name} on {kind} alone. "
                f"Connect the VAE that you generate with, or {OWN_NODES}."
            )
        workflow.check(offered_by(cut), len(cut.controls), name, cut.item.name)
        inputs = encoders.identities.inputs(cut)
        if encoders.identities.text_sees(inputs) and encoders.tokenizer != workflow.tokenizer:
            raise ValueError(
                "The dataset was encoded with another text encoder than this model's. Connect the CLIP that you "
                "generate with to Encode Dataset, and check its `type`."
            )
        if Input.FIRST_FRAME in inputs and reads_clip_vision(model) and not encoders.parts.clip_vision:
            raise ValueError(
                f"{name} also sees each clip's first frame through CLIP vision. Connect Load CLIP Vision to Encode "
                "Dataset's `clip_vision`, with the file that you generate with."
            )


def _given(encoders: Encoders, cuts: Sequence[Cut]) -> Iterator[str]:
    inputs = {kind for cut in cuts for kind in encoders.identities.inputs(cut)}
    if inputs:
        names = [str(kind) for kind in Input if kind in inputs]
        method = encoders.identities.workflow.reference_method
        suffix = f" The reference method is {method}." if method and Input.CONTROLS in inputs else ""
        yield f"Besides the caption, the model gets: {', '.join(names)}.{suffix}"


def _unused(connected: Encoders, own: Encoders, name: str, cuts: Sequence[Cut]) -> Iterator[str]:
    """A sentence for each thing that the user has given and that changes nothing."""
    workflow = own.identities.workflow
    inputs = {kind for cut in cuts for kind in own.identities.inputs(cut)}
    clips = [cut for cut in cuts if cut.frames > 1]
    if connected.parts.clip_vision and not (own.parts.clip_vision and inputs & {Input.FIRST_FRAME, Input.LAST_FRAME}):
        yield f"`clip_vision` is not used: {name} sees no frame through it."
    if own.parts.audio_vae and Input.SOUND not in inputs:
        yield "`audio_vae` is not used: no clip has sound."
    if Input.SOUND in workflow.takes and not own.parts.audio_vae and any(cut.media.has_sound for cut in clips):
        yield f"The clips' sound is not learnt. For that, connect {name}'s audio VAE to Encode Dataset's `audio_vae`."
    for option in ("first_frame", "last_frame"):
        if not clips and any(getattr(cut.item.options, option) for cut in cuts):
            yield f"`{option}` is not used: the dataset has no clip."
    if own.choices.reference_method != "automatic" and Input.CONTROLS not in inputs:
        yield "`reference_method` is not used: there is no control picture."
    if own.choices.edit_style != "automatic" and not (name == "QwenImage" and Input.CONTROLS in inputs):
        yield "`edit_style` is not used: it is for Qwen-Image-Edit with control pictures."

    songs = {cut.item.song for cut in cuts}
    if Input.LYRICS not in workflow.takes and any(song.lyrics for song in songs):
        yield f"The lyrics are not used: {name} takes only a caption."
    if not workflow.takes_song_facts and any(song != Song(song.lyrics) for song in songs):
        yield f"The songs' tempo, key, time signature and language are not used: {name} does not take them."
