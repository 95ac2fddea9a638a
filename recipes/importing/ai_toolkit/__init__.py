"""A job of ai-toolkit, in YAML or JSON."""

from collections.abc import Mapping

from ..keys import Keys
from ..previews import SAMPLED_AS_USUAL, take_prompts
from ..reasons import LOGGING, OUTPUT, PUBLISHING, SPEED
from ..recipe import Outcome
from ..saving import take_file_dtype
from .datasets import take_datasets
from .models import take_architecture
from .network import take_network
from .train import take_training

_TRAINERS = ("sd_trainer", "diffusion_trainer", "ui_trainer")
_OF_SAMPLING = "sampler guidance_scale guidance_rescale walk_seed fps format sample_start_step network_multiplier"


def is_job(document: Mapping[str, object]) -> bool:
    config = document.get("config")
    return isinstance(config, dict) and "process" in config


def read(keys: Keys, document: Mapping[str, object]) -> None:
    keys.recipe.trainer = "ai-toolkit"
    _add_keys(keys, document)
    architecture = take_architecture(keys)
    take_datasets(keys)
    take_network(keys, architecture)
    take_training(keys, architecture)
    _take_saving(keys)
    _take_previews(keys)


def _add_keys(keys: Keys, document: Mapping[str, object]) -> None:
    """The process's keys lose their `config.process.` in front. Of several processes, the first counts."""
    outer = dict(document)
    config = dict(outer.pop("config"))  # type: ignore[call-overload]
    processes = config.pop("process")
    if not (isinstance(processes, list) and processes and isinstance(processes[0], dict)):
        raise keys.recipe.error("config.process should be a list of sections.")
    process = processes[0]
    if process.get("type") not in _TRAINERS or not process.get("network"):
        raise keys.recipe.error(
            f"its process trains no adapter on a dataset. Graft imports those of type {' or '.join(_TRAINERS[:2])} "
            "that have a network. For a slider, see the Slider template."
        )

    name = str(config.get("name") or "")[:200]
    for section in (outer, {"config": config}, process):
        _add_section(keys, section, name)
    if len(processes) > 1:
        keys.add("config.process", len(processes))
        keys.unsupported("config.process", "Only the first process is imported.")
    keys.automatic("job type", "Train LoRA trains the adapter")
    keys.harmless(
        " ".join(f"meta.{name}" for name in keys.within("meta").names()), "The file's metadata is Graft's own"
    )
    if "config.name" in keys:
        keys.map("config.name", {"train.name": keys.text("config.name")})


def _add_section(keys: Keys, section: Mapping[str, object], job_name: str) -> None:
    """Each dataset is a section with its number as its name. As there, [name] stands for the job's name."""
    for name, value in section.items():
        if name == "datasets" and isinstance(value, list):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict) and value:
            _add_section(keys.within(str(name)), value, job_name)
        else:
            keys.add(str(name), _with_name(value, job_name))


def _with_name(value: object, job_name: str) -> object:
    if isinstance(value, list):
        return [_with_name(part, job_name) for part in value]
    if isinstance(value, dict):
        return {name: _with_name(part, job_name) for name, part in value.items()}
    return value.replace("[name]", job_name) if isinstance(value, str) else value


def _take_saving(keys: Keys) -> None:
    save = keys.within("save")
    save.assume({"dtype": "float16"})
    take_file_dtype(save, "dtype")
    save.copy({"save_every": ("train.save_every", 1000), "max_step_saves_to_keep": ("train.keep_checkpoints", 5)})
    save.harmless("push_to_hub hf_repo_id hf_private", PUBLISHING)
    keys.automatic("training_folder config.training_folder sqlite_db_path save.save_format", OUTPUT)
    keys.automatic("device config.device", SPEED)
    keys.automatic(
        "log_dir config.log_dir performance_log_every logging.log_every logging.use_ui_logger logging.verbose",
        "The panel has the charts",
    )
    keys.harmless("logging.use_wandb logging.project_name logging.run_name", LOGGING)


def _take_previews(keys: Keys) -> None:
    sample = keys.within("sample")
    keys.automatic("train.skip_first_sample train.force_first_sample", "The first preview is the baseline")
    samples = sample.raw("samples")
    items = [item for item in samples if isinstance(item, dict)] if isinstance(samples, list) else []
    lines = [str(item.get("prompt", "")) for item in items] or sample.texts("prompts")
    if keys.flag("train.disable_sampling") or not lines:
        names = ["train.disable_sampling", *(f"sample.{name}" for name in sample.names())]
        keys.idle(" ".join(names), "No samples are asked for")
        return

    keys.idle("train.disable_sampling")
    sample.copy(
        {
            "sample_every": ("previews.every", 100),
            "width": ("previews.width", 512),
            "height": ("previews.height", 512),
            "num_frames": ("previews.frames", 1),
            "sample_steps": ("previews.steps", 20),
            "seed": ("previews.seed", 0),
        }
    )
    if not sample.is_off("neg"):
        sample.map("neg", {"previews.negative": sample.text("neg")})
    sample.idle("neg")
    take_prompts(sample, "samples prompts", lines)
    if any(item.keys() - {"prompt"} for item in items):
        sample.judge("samples", Outcome.MAPPED, "without each sample's own settings")
    sample.automatic(_OF_SAMPLING, SAMPLED_AS_USUAL)
    sample.harmless("sigmas do_cfg_norm duration extra_values", SAMPLED_AS_USUAL)
