"""A whole export, from its sources to files. This is what Export Adapter and `graft export` call."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from torch import Tensor

from ...adapters.editing.edit import Edited, Edits, edit
from ...adapters.editing.layer import Resize
from ...adapters.editing.naming import Layout
from ...adapters.export import DTYPES, AdapterFile, with_true_rank
from ...host import folders
from ..folder import file_name
from ..store import RunStore
from .card import Card, check_base_model, write_card
from .previews import Example, Preview, choose_previews, example_of_picture, example_of_preview, previews_near
from .settings import ExportSettings
from .sources import Checkpoints, Source, mean_token, read_sources, shared_metadata

_OF_THE_CARD = ("base_model", "previews", "show_prompts")
_LONGEST_RUN_NAME = 50  # bytes, which leaves room in a file's name for the steps and the edits


@dataclass(frozen=True)
class Inputs:
    checkpoints: Checkpoints | None = None
    files: Sequence[tuple[str, Path]] = ()  # each with the name that the user gave
    model: Layout | None = None
    clip: Layout | None = None
    pictures: Sequence[Image.Image] = ()  # for the card


@dataclass(frozen=True)
class Exported:
    files: list[Path]  # the adapter's, then the token's and the card's
    tensors: dict[str, Tensor]
    notes: list[str]
    previews: dict[Preview, bool]  # all that the card could show, and whether it does


def export(inputs: Inputs, settings: ExportSettings, progress: Callable[[int, int], None] | None = None) -> Exported:
    """Nothing is written until every input has been accepted."""
    check_base_model(settings.card, settings.base_model.strip())
    sources = read_sources(inputs.checkpoints, inputs.files)
    name = _safe_name(settings.name.strip() or _default_name(sources, settings))
    previews, examples, card_notes = _examples(inputs, settings)

    files = {source.name: source.tensors for source in sources}
    edited = edit(files, _edits(settings), inputs.model, inputs.clip, progress)
    sentences = _in_words(len(sources), settings, edited)
    adapter = with_true_rank(edited.tensors, _metadata(name, sources, settings, sentences))

    store = RunStore()
    path = store.publish("loras", name, adapter.content())
    token_path = _publish_token(store, path, mean_token(sources))
    paths = [path, token_path] if token_path else [path]
    notes = [f"Saved {path.name}: {path.stat().st_size / 1e6:,.1f} MB.", *sentences, *edited.notes]
    if token_path:
        notes.append(f"Its trained token goes with it. In prompts, write embedding:{token_path.stem} for the trigger.")
    notes += [note for source in sources for note in source.notes]
    if settings.keys == "diffusers" and any(key.startswith("unet.") for key in adapter.tensors):
        notes.append("It is for diffusers. Load LoRA may not read a UNet's layers under these keys.")
    if inputs.checkpoints and inputs.checkpoints.other_expert:
        notes.append(f"This is one of two experts. The other is the run {inputs.checkpoints.other_expert}.")

    if settings.card != "none":
        if edited.error or len(sources) > 1 or _changes_strength(settings):
            sentences += [f"Its previews are from step {one.step:,}, before that." for one in _chosen(previews)[:1]]
        card = Card(
            file=path,
            algorithm=edited.algorithm,
            metadata=adapter.metadata,
            edits=sentences,
            token=token_path,
            base_model=settings.base_model.strip(),
            for_diffusers=settings.keys == "diffusers",
            examples=examples,
        )
        paths += write_card(card, settings.card, folders.output() / "cards")
    return Exported(paths, adapter.tensors, notes + card_notes, previews)


def _edits(settings: ExportSettings) -> Edits:
    resizes = settings.rank or settings.share_kept < 1
    return Edits(
        strength=settings.strength,
        text_strength=settings.text_strength,
        blocks=settings.blocks,
        resize=Resize(settings.rank, settings.share_kept) if resizes else None,
        style=None if settings.keys == "unchanged" else settings.keys,
        dtype=DTYPES.get(settings.dtype),
    )


def _changes_strength(settings: ExportSettings) -> bool:
    return settings.strength != 1 or settings.text_strength != 1 or bool(settings.blocks.strip())


def _default_name(sources: Sequence[Source], settings: ExportSettings) -> str:
    """It is on the card and in the metadata, so it has a run's name and never a source file's."""
    origins = [source.origin for source in sources if source.origin]
    runs = {run for run, _ in origins}
    steps = sorted(step for _, step in origins)
    if len(origins) == len(sources) and len(runs) == 1:
        run = re.sub(r"_steps?\d{6}.*", "", runs.pop())  # an earlier export has these words already
        run = run.encode()[:_LONGEST_RUN_NAME].decode(errors="ignore")
        words = [run, f"step{steps[0]:06}" if len(steps) == 1 else f"steps{steps[0]:06}-{steps[-1]:06}"]
    else:
        words = ["adapter"]

    edits = {
        f"mean{len(sources)}": len(sources) > 1,
        f"rank{settings.rank}": settings.rank,
        f"kept{100 * settings.share_kept:g}": settings.share_kept < 1,
        f"x{settings.strength:g}": settings.strength != 1,
        "blocks": settings.blocks.strip(),
        settings.keys.lower(): settings.keys != "unchanged",
        settings.dtype: settings.dtype != "unchanged",
    }
    return "_".join([*words, *(word for word, applies in edits.items() if applies)])


def _safe_name(name: str) -> str:
    """The server hands out no file with two dots in a row in its name."""
    try:
        return re.sub(r"\.\.+", "_", file_name(name))
    except ValueError:
        raise ValueError(f"`name` is {name!r}, which cannot name a file. Type another, or leave it empty.") from None


def _in_words(count: int, settings: ExportSettings, edited: Edited) -> list[str]:
    """What was done to the weights."""
    sentences = []
    if count > 1:
        sentences.append(f"It is the mean of the changes of {count} adapters.")
    if settings.strength != 1:
        sentences.append(f"A strength of {settings.strength:g} is baked in.")
    if settings.text_strength != 1 and edited.had_text_encoder:
        sentences.append(f"The text encoder's layers are scaled by {settings.text_strength:g}.")
    if settings.blocks.strip():
        sentences.append(f"Its blocks are set to {settings.blocks.strip()}.")
    if edited.error is not None:
        sentences.append(f"Resized by SVD, its change to the weights is {edited.error:.2%} off.")
    return sentences


def _metadata(name: str, sources: Sequence[Source], settings: ExportSettings, sentences: list[str]) -> dict[str, str]:
    metadata = shared_metadata(sources) | {"ss_output_name": name, "modelspec.title": name, "format": "pt"}
    if settings.trigger.strip():
        metadata["modelspec.trigger_phrase"] = settings.trigger.strip()
    if sentences:
        metadata["graft_export"] = " ".join(sentences)
    return metadata


def _publish_token(store: RunStore, adapter: Path, token: AdapterFile | None) -> Path | None:
    if token is None:
        return None
    return store.publish_embedding(f"{adapter.stem}_token", token.content())


def _chosen(previews: dict[Preview, bool]) -> list[Preview]:
    return [preview for preview, is_chosen in previews.items() if is_chosen]


def _examples(inputs: Inputs, settings: ExportSettings) -> tuple[dict[Preview, bool], list[Example], list[str]]:
    """The previews to choose from, the files to put beside the card, and notes on them."""
    if settings.card == "none":
        unused = [name for name in _OF_THE_CARD if name in settings.model_dump(exclude_defaults=True)]
        unused += ["images"] if inputs.pictures else []
        return {}, [], [f"`{name}` is not used, since `card` is none." for name in unused]

    checkpoints = inputs.checkpoints
    step = max(checkpoints.files) if checkpoints else 0
    previews = previews_near(checkpoints.folder, step) if checkpoints else []
    chosen = choose_previews(previews, settings.previews)
    examples = [example_of_picture(picture) for picture in inputs.pictures]
    examples += [example_of_preview(preview, settings.show_prompts) for preview in chosen]

    notes = []
    if chosen and chosen[0].step != step:
        notes.append(f"Step {step:,} has no previews, so the card has those of step {chosen[0].step:,}.")
    if not previews and not examples:
        notes.append("The card has no examples, since there are no previews. Give it some as `images`.")
    if settings.card == "Hugging Face" and not settings.base_model.strip():
        notes.append("Set `base_model`, so that Hugging Face lists the adapter under its model.")
    return {preview: preview in chosen for preview in previews}, examples, notes
