"""Models that a denoising loss cannot train are refused by name, and every other family is in the zoo."""

import comfy.supported_models
import kit
import pytest
import zoo_families
import zoo_refused
from comfy_extras.nodes_model_advanced import ModelSamplingDiscrete

from graft.host.refusals import check_trainable
from graft.host.version import OLDEST, comfyui_version, dotted

REASONS = {
    "DepthAnything3": "estimates depth",
    "KandinskyImageSR": "not from noise",
    "LotusD": "without noise",
    "RT_DETR_v4": "detects objects",
    "SAM3": "segments objects",
    "SAM31": "segments objects",
    "SV3D_p": "frames as a batch",
    "SV3D_u": "frames as a batch",
    "SVD_img2vid": "frames as a batch",
    "WAN21_CausalAR_T2V": "autoregressive",
    "WAN21_FlowRVS": "without noise",
}


def test_every_family_is_in_the_zoo_or_refused():
    assert not [name for name in zoo_refused.classes_without_a_row() if zoo_refused.refusal(name) is None]


@pytest.mark.parametrize("name", [name for name in REASONS if hasattr(comfy.supported_models, name)])
def test_a_run_is_refused_by_name_before_it_touches_the_network_or_writes_anything(name, base):
    with pytest.raises(ValueError, match=f"Graft cannot train {name}. It .*{REASONS[name]}"):
        kit.train(zoo_refused.without_network(name), kit.data("sd15", 1))
    assert not list(base.glob("output/*"))


def test_a_sampling_node_that_takes_the_noise_away_is_named():
    model = kit.model("sd15")
    check_trainable(ModelSamplingDiscrete().patch(model, "v_prediction", False)[0])
    with pytest.raises(ValueError, match=r"SD15 as its ModelSampling node sets it up.*without noise"):
        check_trainable(ModelSamplingDiscrete().patch(model, "img_to_img", False)[0])


@pytest.mark.skipif(comfyui_version() != dotted(OLDEST), reason="needs the oldest supported ComfyUI")
def test_the_families_marked_as_newer_are_those_that_the_oldest_comfyui_lacks():
    known = {row.model for row in zoo_families.ROWS.values()} | REASONS.keys()
    assert {name for name in known if not hasattr(comfy.supported_models, name)} == zoo_families.NEWER_CLASSES
