"""Looks for the files and folders that a recipe names, among those that ComfyUI allows."""

import re
from pathlib import Path, PureWindowsPath

from ...dataset.sources.roots import Roots
from ...host import folders
from ..graphs import node
from .keys import Keys
from .recipe import Outcome, Recipe

# By a loader's input: the folders whose files it lists.
_KINDS = {"ckpt_name": "checkpoints", "unet_name": "diffusion_models", "vae_name": "vae"}
_MODEL_SUFFIXES = (".safetensors", ".sft", ".ckpt", ".pt", ".pth", ".bin", ".gguf")


def last_part(path: str) -> str:
    """Of a path from any system, or of an address, whose query may hold a token."""
    return PureWindowsPath(re.split(r"\?\w+=", path)[0].strip("\"' ")).name


def find_file(kind: str, written: str) -> str | None:
    """As ComfyUI lists it. Of several with that name, the one that shares the most of its path."""
    wanted = PureWindowsPath(written.casefold()).parts[::-1]

    def shared(name: str) -> int:
        pairs = zip(PureWindowsPath(name.casefold()).parts[::-1], wanted, strict=False)
        return sum(ours == theirs for ours, theirs in pairs)

    name = last_part(written).casefold()
    return max((file for file in folders.files(kind) if last_part(file).casefold() == name), key=shared, default=None)


def take_model(keys: Keys, name: str, loader: str = "model") -> None:
    """The diffusion model. A checkpoint can stand in for one."""
    recipe = keys.recipe
    chosen = recipe.choices.model if loader == "model" else ""
    written = chosen or keys.text(name)
    checkpoint = find_file("checkpoints", written)
    is_whole = "ckpt_name" in recipe.model.loaders[loader]["inputs"]
    if checkpoint and not is_whole:
        recipe.set_loader(loader, node("CheckpointLoaderSimple", ckpt_name=checkpoint))
    own_input = "ckpt_name" if checkpoint or is_whole else "unet_name"

    if not chosen:
        take_part(keys, name, loader, own_input)
        return
    found = find_file(_KINDS[own_input], chosen)
    if not found:
        raise recipe.error(f"ComfyUI has no {recipe.model_name} file named {chosen} in models/{_KINDS[own_input]}.")
    _load(recipe, loader, own_input, found)
    keys.idle(name, "The model that you named takes its place")


def take_part(keys: Keys, name: str, loader: str, own_input: str) -> None:
    """A file for one input of a loader. If ComfyUI lacks it, the loader keeps the usual one."""
    recipe = keys.recipe
    written = keys.text(name)
    kind = _KINDS.get(own_input, "clip_vision" if loader == "clip_vision" else "text_encoders")
    found = find_file(kind, written)
    usual = recipe.model.loaders.get(loader, {}).get("inputs", {}).get(own_input)
    if found:
        _load(recipe, loader, own_input, found)
        keys.judge(name, Outcome.MAPPED, f"{own_input} {found}")
    elif last_part(written).lower().endswith(_MODEL_SUFFIXES):
        instead = f"{usual} is loaded" if usual else "the checkpoint's own is used"
        remark = f"{last_part(written)} is not in models/{kind}, so {instead}. Put it there and choose it."
        keys.judge(name, Outcome.MISSING, remark)
    else:
        instead = usual or "the checkpoint's own"
        remark = f"{instead} stands in for {last_part(written)}. If that is another model, choose its file."
        keys.judge(name, Outcome.MISSING, remark)


def _load(recipe: Recipe, loader: str, own_input: str, file: str) -> None:
    old = recipe.model.loaders.get(loader) or node("VAELoader")  # the only part that a checkpoint's can give way to
    recipe.set_loader(loader, old | {"inputs": old["inputs"] | {own_input: file}})


def take_lora(keys: Keys, name: str, setting: str, usual: str | None = None) -> None:
    """One that is missing stays named, so that the graph does not run without it."""
    written = next(iter(keys.texts(name)), "")
    if not written:
        return
    file = last_part(written)
    file = file if file.lower().endswith(_MODEL_SUFFIXES) else f"{file}.safetensors"
    found = find_file("loras", written) or find_file("loras", file)
    keys.map(name, {setting: found or usual or file})
    if not found:
        instead = f"{usual} takes its place." if usual else "Put it there under that name, or choose another."
        keys.judge(name, Outcome.MISSING, f"{file} is not in models/loras. {instead}")


def dataset_roots() -> Roots:
    return Roots(folders.dataset_roots())


def find_data(written: str) -> Path | None:
    """A folder or file of a dataset. A path from another computer means the longest end of it that is here."""
    roots = dataset_roots()
    if not written.strip("./\\ "):
        return None
    try:
        found: Path | None = roots.find(written)
    except OSError:
        found = roots.find_moved(written, roots.resolved[0])
    except ValueError:  # no path at all
        return None
    return None if found in roots.resolved else found


def name_of(path: Path) -> str:
    """As it is typed into Load Dataset."""
    return dataset_roots().name(path)


def take_dataset(keys: Keys, name: str, load: str) -> Path | None:
    """The `folder` of one Load Dataset. It stays empty if ComfyUI cannot find it."""
    recipe = keys.recipe
    if load == "load" and recipe.choices.dataset:
        chosen = dataset_roots().find(recipe.choices.dataset)
        recipe.settings["load.folder"] = name_of(chosen)
        keys.idle(name, "The dataset that you named takes its place")
        return chosen

    found = take_data(keys, name, "Drop its pictures on Load Dataset, or type their folder there.")
    keys.map(name, {f"{load}.folder": name_of(found) if found else ""})
    if name not in keys:
        recipe.advice.append("It names no dataset. Drop your pictures on Load Dataset, or type their folder there.")
    return found


def take_data(keys: Keys, name: str, advice: str) -> Path | None:
    found = find_data(keys.text(name))
    if not found:
        missing = last_part(keys.text(name))
        keys.judge(name, Outcome.MISSING, f"{missing} is not in ComfyUI's datasets or input folder. {advice}")
    return found
