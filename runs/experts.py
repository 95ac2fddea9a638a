"""Trains Wan 2.2's two experts on one dataset: one run after the other, each on its own side of the boundary."""

from collections.abc import Sequence

from ..adapters.settings import NO_FILE
from ..dataset.data import Data
from ..host.identity import fingerprint, source_file_name
from ..host.protocols import ModelPatcher
from ..host.schedule import Schedule
from ..sampling.inputs import PreviewInputs
from ..training.distributed import DistributedState
from ..training.loop import Callback
from ..training.settings import TrainSettings
from ..training.sigmas import SigmaDistribution
from ..training.text_encoder import TextTraining
from .job import Workflow, check_inputs
from .pairs import ExpertName, expert_forks, expert_run_name
from .train import Result, train_checked


def train_experts(
    high: ModelPatcher,
    low: ModelPatcher,
    data: Data,
    settings: TrainSettings,
    previews: PreviewInputs | None = None,
    text: TextTraining | None = None,
    distributed: DistributedState | None = None,
    callbacks: Sequence[Callback] = (),
    workflow: Workflow | None = None,
) -> tuple[Result, Result]:
    """All that can be refused is refused before the first run starts."""
    _check_settings(settings, text)
    check_experts(high, low)
    distributed = distributed or DistributedState()
    high_fork, low_fork = distributed.broadcast(expert_forks(settings) if distributed.rank == 0 else ("", ""))
    high_settings = _for_expert(settings, "high noise", high, high_fork)
    low_settings = _for_expert(settings, "low noise", low, low_fork)
    data = data.for_model(high)  # both experts are conditioned alike
    check_inputs(data, high_settings, None)
    high_previews, low_previews = previews.following(data).for_experts(high, low) if previews else (None, None)
    return (
        train_checked(high, data, high_settings, high_previews, None, distributed, callbacks, workflow),
        train_checked(low, data, low_settings, low_previews, None, distributed, callbacks, workflow),
    )


def check_experts(high: ModelPatcher, low: ModelPatcher) -> None:
    """Refuses two models that are not the two experts of one Wan 2.2."""
    for name, model in (("model", high), ("low_noise_model", low)):
        family = Schedule(model).family_names[0]
        if not family.startswith("WAN"):
            raise ValueError(f"`low_noise_model` is for Wan 2.2's two experts, but `{name}` is {family}.")
    if _kind(high) != _kind(low):
        raise ValueError(
            "`model` and `low_noise_model` are different kinds of Wan, such as text-to-video and image-to-video. "
            "Connect the two experts of one."
        )
    if high.model is low.model or fingerprint(high) == fingerprint(low):
        raise ValueError("`model` and `low_noise_model` are the same model. Load each expert's own file.")
    if "low_noise" in source_file_name(high).lower() and "high_noise" in source_file_name(low).lower():
        raise ValueError(
            f"The experts are swapped: `model` takes the high-noise one, but has {source_file_name(high)}."
        )


def _kind(model: ModelPatcher) -> tuple[object, ...]:
    """What decides how it is conditioned."""
    config = model.model.model_config
    return type(config), config.unet_config.get("in_dim")


def _check_settings(settings: TrainSettings, text: TextTraining | None) -> None:
    if settings.loss.expert != "no":
        raise ValueError(
            "With `low_noise_model`, each expert gets its own noise levels. Set `expert` in Loss Settings to no."
        )
    if text:
        raise ValueError(
            "Both experts read one text encoder, which their two runs would train apart. Disconnect Text Settings, "
            "or `low_noise_model`."
        )
    for widget in ("continue_from", "helper"):
        if getattr(settings.adapter, widget) != NO_FILE:
            raise ValueError(
                f"`{widget}` names one file, but each expert needs its own. Use a Train LoRA for each, with `expert` "
                "in its Loss Settings."
            )


def _for_expert(settings: TrainSettings, expert: ExpertName, model: ModelPatcher, fork: str) -> TrainSettings:
    loss = settings.loss.model_copy(update={"expert": expert})
    try:
        SigmaDistribution(loss, Schedule(model))
    except ValueError as error:
        raise ValueError(f"`lowest` and `highest` leave the {expert} expert nothing to learn. {error}") from None
    name = expert_run_name(settings.name, expert)
    return settings.model_copy(update={"name": name, "loss": loss, "branch_from": fork})
