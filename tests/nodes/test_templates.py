"""The templates' files: they hold their recipes, offer their downloads, and are described in the manual."""

import json
import re
from dataclasses import asdict
from importlib.resources import files

import nodes
import pytest
from bootstrap import ROOT
from template_graphs import TEMPLATES
from template_kit import saved

from graft.recipes.downloads import DOWNLOADS, downloads_of
from graft.recipes.models import MODELS

# No template of ComfyUI's links these. They are on the pages of their makers, or of Comfy Org.
FROM_THEIR_PUBLISHERS = {
    "v1-5-pruned-emaonly-fp16.safetensors",
    "Illustrious-XL-v2.0.safetensors",
    "krea2_raw_fp8_scaled.safetensors",
    "lumina_2_model_bf16.safetensors",
    "gemma_2_2b_fp16.safetensors",
    "krea2_turbo_training_adapter_v1.safetensors",
    "zimage_turbo_training_adapter_v2.safetensors",
    "minimax_h3_training_adapter_v3.safetensors",
}


def saved_nodes(title):
    workflow = saved(title)
    return [node for graph in (workflow, *workflow["definitions"]["subgraphs"]) for node in graph["nodes"]]


def test_each_has_a_file_and_a_thumbnail_and_there_are_no_others():
    wanted = {f"{title}{suffix}" for title in TEMPLATES for suffix in (".json", ".jpg")}
    assert {path.name for path in (ROOT / "example_workflows").iterdir()} == wanted


def test_the_links_are_those_of_comfyuis_own_templates():
    folder = files("comfyui_workflow_templates_json") / "templates"
    text = "".join(path.read_text("utf-8") for path in folder.iterdir() if not path.name.startswith(("api_", "index")))
    links = set(re.findall(r'https://huggingface\.co/[^"\s?)]+', text))
    assert {name for name, download in DOWNLOADS.items() if download.url not in links} == FROM_THEIR_PUBLISHERS


def test_every_file_of_every_model_can_be_downloaded():
    for model in MODELS.values():
        values = [value for loader in model.loaders.values() for value in loader["inputs"].values()]
        assert {value for value in [*values, model.helper or ""] if value.endswith(".safetensors")} <= DOWNLOADS.keys()


@pytest.mark.parametrize("title", TEMPLATES)
def test_each_loader_offers_its_download(title):
    offered = [model for node in saved_nodes(title) for model in node["properties"].get("models", [])]
    named = set(re.findall(r'[^"/]+\.safetensors', json.dumps(TEMPLATES[title].graph)))
    assert {model["name"] for model in offered} == named
    assert all(model in map(asdict, downloads_of(TEMPLATES[title].graph)) for model in offered)


@pytest.mark.parametrize("title", TEMPLATES)
def test_the_note_is_the_recipes_and_has_no_code_spans(title):
    (note,) = (node["widgets_values"][0] for node in saved_nodes(title) if node["type"] == "MarkdownNote")
    assert note == TEMPLATES[title].note
    assert "`" not in note


@pytest.mark.parametrize("title", TEMPLATES)
def test_no_seed_changes_between_runs(title):
    assert not [node["type"] for node in saved_nodes(title) if "randomize" in (node.get("widgets_values") or [])]


@pytest.mark.parametrize("title", [title for title, template in TEMPLATES.items() if "train" in template.graph])
def test_it_has_previews_and_the_manual_gives_its_rank_and_steps(title):
    inputs = TEMPLATES[title].graph["train"]["inputs"]
    assert inputs["previews"] == ["previews", 0]
    manual = (ROOT / "docs/templates.md").read_text("utf-8")
    assert f"| {title} | {inputs['rank']} | {inputs['steps']:,}" in manual


@pytest.mark.parametrize("title", [title for title in TEMPLATES if "Turbo" in title])
def test_a_turbo_model_trains_with_its_training_adapter(title):
    """Plain training would cost it its few-step sampling."""
    (adapter,) = (node for node in saved_nodes(title) if node["type"] == "GraftAdapterSettings")
    (helper,) = (model["name"] for model in adapter["properties"]["models"])
    assert "turbo_training_adapter" in helper
    assert helper in adapter["widgets_values"]
    assert adapter["outputs"][0]["links"]


def test_comfyui_knows_each_kind_of_text_encoder():
    for model in MODELS.values():
        loader = model.loaders.get("clip", {"inputs": {}})
        if "type" in loader["inputs"]:
            kinds, *_ = nodes.NODE_CLASS_MAPPINGS[loader["class_type"]].INPUT_TYPES()["required"]["type"]
            assert loader["inputs"]["type"] in kinds
