"""What Graft says to the families that have no row in the zoo."""

import comfy.model_patcher
import comfy.supported_models
import torch
import zoo

from graft.host.refusals import check_trainable


def classes_without_a_row() -> list[str]:
    """Of those that the running ComfyUI detects."""
    in_zoo = {family.model for family in zoo.FAMILIES.values()}
    return sorted({kind.__name__ for kind in comfy.supported_models.models} - in_zoo, key=str.lower)


def without_network(class_name: str) -> comfy.model_patcher.ModelPatcher:
    """A MODEL of ComfyUI's real classes, but with no network in it."""
    kind = getattr(comfy.supported_models, class_name)
    config = kind({**kind.unet_config, "disable_unet_model_creation": True})
    cpu = torch.device("cpu")
    return comfy.model_patcher.ModelPatcher(config.get_model({}), load_device=cpu, offload_device=cpu)


def refusal(class_name: str) -> str | None:
    model = without_network(class_name)
    try:
        check_trainable(model)
    except ValueError as error:
        return str(error)
    return None
