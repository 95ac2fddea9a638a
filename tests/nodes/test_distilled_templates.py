"""No template trains a step-distilled model plainly, which would cost it its few-step sampling."""

import json

import pytest
from bootstrap import ROOT
from recipes import TEMPLATES

# The training adapters that ai-toolkit gives these models.
HELPERS = {
    "krea2_turbo_fp8_scaled.safetensors": "krea2_turbo_training_adapter_v1.safetensors",
    "z_image_turbo_bf16.safetensors": "zimage_turbo_training_adapter_v2.safetensors",
}


def model_file(template):
    return template.graph.get("model", {}).get("inputs", {}).get("unet_name", "")


@pytest.mark.parametrize("title", [title for title, template in TEMPLATES.items() if "turbo" in model_file(template)])
def test_a_turbo_model_trains_with_its_training_adapter(title):
    template = TEMPLATES[title]
    helper = HELPERS[model_file(template)]
    source, _ = template.graph["train"]["inputs"]["adapter"]
    assert template.graph[source]["inputs"]["helper"] == helper

    saved = json.loads((ROOT / "example_workflows" / f"{title}.json").read_text("utf-8"))
    (adapter,) = (node for node in saved["nodes"] if node["type"] == "GraftAdapterSettings")
    assert helper in adapter["widgets_values"]
    assert adapter["outputs"][0]["links"]
