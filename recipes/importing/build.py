"""Makes the graph that trains as a recipe says."""

from itertools import count, takewhile

from pydantic import BaseModel, ValidationError

from ...adapters.settings import AdapterSettings
from ...dataset.options import Options
from ...sampling.settings import AUTOMATIC, PreviewSettings
from ...training.optimizers.settings import OptimizerSettings
from ...training.settings import LossSettings, TextSettings, TrainSettings
from ..graphs import Graph, Link, node
from .recipe import Recipe, as_words, dataset_node

# By the input of Train LoRA that takes the node, which is also its key.
_SETTINGS_NODES: dict[str, tuple[str, type[BaseModel]]] = {
    "adapter": ("GraftAdapterSettings", AdapterSettings),
    "optimizer": ("GraftOptimizerSettings", OptimizerSettings),
    "loss": ("GraftLossSettings", LossSettings),
    "text": ("GraftTextSettings", TextSettings),
    "previews": ("GraftPreviewSettings", PreviewSettings),
}
_SETTINGS = {key: settings for key, (_, settings) in _SETTINGS_NODES.items()} | {"train": TrainSettings}
# ComfyUI's nodes that go after a loader, and what each takes and gives.
_PATCHES = {
    "clip_skip": ("CLIPSetLastLayer", "clip"),
    "t5": ("T5TokenizerOptions", "clip"),
    "prediction": ("ModelSamplingDiscrete", "model"),
}


def build(recipe: Recipe) -> Graph:
    """Every widget gets a value, since the editor would give the others those of the graph that it opened last."""
    model = recipe.model
    graph = dict(model.loaders)
    links = model.model_links | model.encoder_links
    for key, (kind, socket) in _PATCHES.items():
        if recipe.inputs_of(key):
            graph[key] = node(kind, **{socket: links[socket]}, **recipe.inputs_of(key))
            links[socket] = [key, 0]
    encoders = {name: links[name] for name in model.encoder_links}

    dataset: dict[str, Link] = {}
    for key in takewhile(recipe.inputs_of, map(dataset_node, count(1))):
        inputs = recipe.inputs_of(key)
        folder = inputs.pop("folder", "")
        graph[key] = node("GraftLoadDataset", folder=folder, **dataset, **_widgets(recipe, key, inputs))
        dataset = {"dataset": [key, 0]}
    graph["encode"] = node("GraftEncodeDataset", **dataset, **encoders, **model.encoding)

    sockets = {"text": {"clip": links["clip"]}, "previews": encoders}
    presets = {"previews": {**AUTOMATIC, **model.sampling}}
    train = {name: links[name] for name in model.model_links} | {"data": ["encode", 0]}
    for key, (kind, _) in _SETTINGS_NODES.items():
        if recipe.inputs_of(key):
            widgets = _widgets(recipe, key, presets.get(key, {}) | recipe.inputs_of(key))
            graph[key] = node(kind, **sockets.get(key, {}), **widgets)
            train[key] = [key, 0]
    graph["train"] = node("GraftTrainLora", **train, **_widgets(recipe, "train", recipe.inputs_of("train")))
    return graph


def assumed_settings(recipe: Recipe) -> dict[str, object]:
    """Those that come from the trainer and not from the file, where Graft's own default is another."""
    assumed = {}
    for setting, value in recipe.settings.items():
        key, _, name = setting.partition(".")
        field = _SETTINGS.get(key, Options).model_fields.get(name)
        is_default = field.default == value if field else name == "folder" or not value
        if setting not in recipe.origins and not is_default and name not in ("name", "trainer_keys"):
            assumed[setting] = value
    return assumed


def _widgets(recipe: Recipe, key: str, inputs: dict[str, object]) -> dict[str, object]:
    try:
        settings = _SETTINGS.get(key, Options).model_validate(inputs)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(next(iter(first["loc"]), ""))
        if not name:
            raise recipe.error(f"its previews cannot be made. {first['msg']}") from None
        source = recipe.origins.get(f"{key}.{name}", "it")
        value = as_words(first["input"])[:100]
        raise recipe.error(
            f"{source} would make `{name}` {value}, which Graft does not take. {first['msg']}."
        ) from None
    return settings.model_dump(exclude={*_SETTINGS_NODES, "performance", "search"} if key == "train" else None)
