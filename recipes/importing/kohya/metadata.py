"""Translates the `ss_` metadata of a LoRA back into the arguments that it was trained with."""

import re
from collections.abc import Mapping, Sequence

from ....dataset.sources.text import parse_json
from ..keys import Keys
from ..recipe import Outcome
from .arguments import split_pairs

_RENAMED = {
    "base_model_version": "architecture",
    "sd_model_name": "pretrained_model_name_or_path",
    "vae_name": "vae",
    "batch_size_per_device": "train_batch_size",
    "debiased_estimation": "debiased_estimation_loss",
    "minimax_h3_shift_video": "h3_shift_video",
    "minimax_h3_shift_audio": "h3_shift_audio",
}
_RECORDS = (
    "session_id training_started_at training_finished_at sd_scripts_commit_hash steps epoch num_epochs "
    "num_batches_per_epoch num_train_images num_train_items num_validation_images num_reg_images total_batch_size "
    "dataset_dirs reg_dataset_dirs tag_frequency bucket_info sd_model_hash new_sd_model_hash vae_hash new_vae_hash"
)
_RECORDS_OF_A_DATASET = (
    "is_dreambooth num_train_images num_reg_images tag_frequency bucket_info img_count num_repeats image_dir "
    "metadata_file is_reg image_directory video_directory image_jsonl_file video_jsonl_file control_directory"
)
_RECORD = "They record how that run went"
_OPTIMIZER = re.compile(r"(?P<name>[^(]*)\(?(?P<arguments>.*?)\)?", re.DOTALL)
_NOT_RECORDED = (
    "A LoRA does not record its schedule's cycles, its range of timesteps, its bucket steps or its caption files' "
    "extension, so those are at their defaults."
)


def translate(keys: Keys, values: Mapping[str, object], tensors: Sequence[str]) -> None:
    for key, value in values.items():
        keys.add(key.removeprefix("ss_"), None if value == "None" else value, written=key)
    if values.get("modelspec.prediction_type") == "v":  # for SDXL, nothing else records it
        keys.rename("modelspec.prediction_type", "v_parameterization")
        keys.change("v_parameterization", True)
    _translate_total_batch(keys)
    keys.discard(" ".join([_RECORDS, *(key for key in values if not key.startswith("ss_"))]), _RECORD)
    if "ss_num_train_items" in values:  # only musubi-tuner counts those
        keys.rename("sd_model_name", "dit")
        keys.assume({"dit": None})
    for old, new in _RENAMED.items():
        keys.rename(old, new)

    _translate_optimizer(keys)
    for name, value in _take_json(keys, "network_args", dict).items():
        keys.add(f"network_args.{name}", value, written=f"ss_network_args.{name}")
    _translate_datasets(keys)
    keys.assume({"network_train_unet_only": not any(name.startswith("lora_te") for name in tensors)})
    keys.recipe.advice.append(_NOT_RECORDED)


def _translate_total_batch(keys: Keys) -> None:
    """It alone tells of several GPUs."""
    on_each = keys.whole("batch_size_per_device") * keys.whole("gradient_accumulation_steps", 1)
    if 0 < on_each < keys.whole("total_batch_size"):
        keys.derive("num_processes", keys.whole("total_batch_size") // on_each, "total_batch_size")


def _translate_optimizer(keys: Keys) -> None:
    """Such as prodigyopt.prodigy.Prodigy(d_coef=2,betas=(0.9, 0.99))."""
    parts = _OPTIMIZER.fullmatch(keys.text("optimizer"))
    assert parts
    keys.split("optimizer")
    keys.add("optimizer_type", parts["name"], written="ss_optimizer")
    if parts["arguments"]:
        keys.add("optimizer_args", parts["arguments"], written="ss_optimizer")
        split_pairs(keys, "optimizer_args")


def _translate_datasets(keys: Keys) -> None:
    """With a dataset file, the settings are recorded for each folder. The first folder's count."""
    datasets = _take_json(keys, "datasets", list)
    if not (datasets and isinstance(datasets[0], dict)):
        return
    dataset = dict(datasets[0])
    subsets = dataset.pop("subsets", None)
    subsets = subsets if isinstance(subsets, list) else []
    first = subsets[0] if subsets and isinstance(subsets[0], dict) else {}
    for name, value in (dataset | first).items():
        keys.add(_RENAMED.get(name, name), value, written=f"ss_datasets.{name}")
    keys.discard(_RECORDS_OF_A_DATASET, _RECORD)
    if max(len(datasets), len(subsets)) > 1:
        keys.add("datasets", max(len(datasets), len(subsets)), written="ss_datasets")
        keys.judge("datasets", Outcome.NEAR, "Load Dataset has the first folder's settings. Chain one for each other.")


def _take_json[Value](keys: Keys, name: str, kind: type[Value]) -> Value:
    if name not in keys:
        return kind()
    value = parse_json(str(keys.raw(name)), f"{keys.recipe.file}: ss_{name}")
    if not isinstance(value, kind):
        raise keys.error(name, f"a JSON {'list' if kind is list else 'object'}")
    keys.split(name)
    return value
