"""Reads the arguments of sd-scripts or musubi-tuner: here the run's length, what it saves, and its previews."""

import math

from ....dataset.limits import SETTINGS_BYTES
from ....dataset.sources.text import read_text
from ..files import take_data
from ..keys import Keys
from ..previews import SAMPLED_AS_USUAL, take_prompts
from ..saving import KEEP_ALL, take_file_dtype
from .architectures import take_architecture
from .dataset import take_datasets, take_text_encoding
from .loss import take_loss
from .machinery import pass_over_machinery
from .network import take_network
from .optimizer import take_optimization


def read_run(keys: Keys) -> None:
    architecture = take_architecture(keys)
    take_datasets(keys, architecture)
    _take_length(keys)
    take_text_encoding(keys, architecture)
    take_network(keys, architecture)
    take_optimization(keys, architecture)
    take_loss(keys, architecture)
    _take_saving(keys)
    _take_previews(keys)
    pass_over_machinery(keys)


def _take_length(keys: Keys) -> None:
    if keys.whole("max_train_epochs"):
        keys.copy({"max_train_epochs": ("optimizer.epochs", 0)})
        keys.idle("max_train_steps", "Another key takes its place")
    else:
        keys.map("max_train_steps", {"train.steps": keys.whole("max_train_steps") or 1600})
        keys.idle("max_train_epochs")
    keys.copy({"seed": ("train.seed", 0)})

    processes = keys.whole("num_processes", 1)
    if processes > 1:  # each of which takes a batch
        batch_size = int(str(keys.recipe.settings["train.batch_size"]))
        keys.map("num_processes", {"train.batch_size": processes * batch_size})
    keys.idle("num_processes", "At the value that changes nothing")


def _take_saving(keys: Keys) -> None:
    if "output_name" in keys:
        keys.map("output_name", {"train.name": keys.text("output_name")})
    take_file_dtype(keys, "save_precision")

    by_epoch = keys.whole("save_every_n_epochs") > 0
    unit = "epochs" if by_epoch else "steps"
    every = keys.whole(f"save_every_n_{unit}")
    keys.copy({f"save_every_n_{unit}": ("train.save_every_epochs" if by_epoch else "train.save_every", 0)})
    span = keys.whole(f"save_last_n_{unit}")
    kept = math.ceil(span / every) if span > 0 and every > 0 else KEEP_ALL
    keys.map(f"save_last_n_{unit}" if span else "", {"train.keep_checkpoints": kept})

    others = {f"save_{how}_n_{other}" for how in ("every", "last") for other in {"epochs", "steps"} - {unit}}
    keys.harmless(" ".join([*sorted(others), "save_n_epoch_ratio"]), "Checkpoints are saved at one interval")
    keys.idle(f"save_last_n_{unit}")


def _take_previews(keys: Keys) -> None:
    """`prompt_lines` are kohya_ss's, which it writes into the file that `sample_prompts` names."""
    if not (keys.whole("sample_every_n_steps") or keys.whole("sample_every_n_epochs") or keys.flag("sample_at_first")):
        names = "sample_every_n_steps sample_every_n_epochs sample_at_first sample_prompts prompt_lines sample_sampler"
        keys.idle(names, "No samples are asked for")
        return

    lines = keys.texts("prompt_lines")
    file = take_data(keys, "sample_prompts", "Type its prompts into Model and settings.")
    if file and file.suffix.lower() == ".txt":
        lines = read_text(file, SETTINGS_BYTES).content.splitlines()
    elif file:
        keys.harmless("sample_prompts", "Only a .txt file of prompts is read")
    take_prompts(keys, "prompt_lines sample_prompts", lines)

    if keys.whole("sample_every_n_epochs"):
        keys.automatic("sample_every_n_epochs sample_every_n_steps", "Previews are made at each checkpoint")
    else:
        keys.copy({"sample_every_n_steps": ("previews.every", 0)})
        keys.idle("sample_every_n_epochs")
    keys.automatic("sample_at_first sample_sampler", SAMPLED_AS_USUAL)
