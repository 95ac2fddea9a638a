"""A file says the trigger, and nothing else of the dataset unless its owner asks."""

import json
import shutil

import files
import kit
import practice_kit
import pytest
import torch
from bootstrap import ROOT
from safetensors.torch import load_file

from graft import practice
from graft.adapters.export import AdapterFile, with_true_rank
from graft.adapters.settings import AdapterSettings
from graft.runs.privacy import public_metadata, recurring_tags

RELEASED = ROOT / "tests/released/0.1.0/finished/loras"
CAPTIONS = [
    "Jane Doe stands outside her house in Elm Street, smiling, red hat",
    "Jane Doe stands outside her house in Elm Street, smiling",
    "smiling, flat 4b",
    None,  # these two get the folder's name as their caption
    None,
]


@pytest.fixture
def data(base):
    folder = base / "input" / "holiday" / "10_jane doe"
    folder.mkdir(parents=True)
    for picture, caption in zip(sorted(practice.DATASET.glob("*.png")), CAPTIONS, strict=False):
        path = shutil.copy(picture, folder / f"secret_{picture.name}")
        if caption:
            path.with_suffix(".txt").write_text(caption, "utf-8")
    return lambda **options: files.encode(files.load(folder.parent, more_resolutions="32", **options))


def metadata_of_every_file(base, data, **adapter):
    kit.train(practice_kit.parts()[0], data, adapter=AdapterSettings(for_diffusers=True, **adapter), steps=1)
    paths = list((base / "output").rglob("my_lora*.safetensors"))
    assert len(paths) == 3  # the checkpoint, the adapter and its copy for diffusers
    return [AdapterFile.read(path).metadata for path in paths]


def test_by_default_a_file_holds_the_trigger_only(base, data):
    for metadata in metadata_of_every_file(base, data(trigger="ohwx")):
        text = json.dumps(metadata).lower()
        assert not [word for word in ("jane", "elm", "smiling", "holiday", "secret", base.name.lower()) if word in text]
        assert metadata["modelspec.trigger_phrase"] == "ohwx"
        assert public_metadata(metadata) == metadata


def test_on_request_it_holds_the_short_tags_that_recur(base, data):
    for metadata in metadata_of_every_file(base, data(), save_tags=True):
        assert json.loads(metadata["ss_tag_frequency"]) == {"dataset": {"smiling": 3}}
        assert "jane" not in json.dumps(metadata).lower()
        assert public_metadata(metadata) == metadata


def test_a_sentence_is_no_tag_in_any_script():
    tags = {"looking at viewer", "猫耳", "山田花子が自宅の前に立っている", "jane_doe_at_her_home", ""}
    assert recurring_tags([tags, tags]) == {"looking at viewer": 2, "猫耳": 2}


def test_a_released_file_loses_its_captions_and_keeps_its_settings():
    old = AdapterFile.read(RELEASED / "token.safetensors").metadata
    public = public_metadata(old)
    for word in ("toadstool", '"star'):  # its captions, and the word that its token started from
        assert word in "".join(old.values())
        assert word not in "".join(public.values())
    assert old.keys() - public.keys() == {"ss_tag_frequency"}
    assert json.loads(public["graft_settings"])["optimizer"] == json.loads(old["graft_settings"])["optimizer"]
    assert public_metadata(public) == public


@pytest.mark.parametrize("settings", ["jane", '"jane"', '["jane"]', '{"adapter": "jane"}'])
def test_another_trainers_file_keeps_only_what_is_known_to_be_public(settings):
    public = {"ss_steps": "100", "ss_base_model_version": "sdxl_base_v1-0", "modelspec.trigger_phrase": "ohwx"}
    private = ["ss_tag_frequency", "ss_dataset_dirs", "ss_datasets", "ss_sd_model_name", "ss_training_comment"]
    private += ["ss_output_name", "modelspec.title", "modelspec.thumbnail", "modelspec.merged_from", "ot_config"]
    assert public_metadata(public | dict.fromkeys(private, "jane") | {"graft_settings": settings}) == public


@pytest.mark.parametrize(
    ("name", "expected"), [("lora", ("2", "1")), ("loha", ("2", "2")), ("oft", (None, None))], ids=str
)
def test_the_rank_and_alpha_are_those_of_the_tensors(name, expected):
    metadata = with_true_rank(load_file(RELEASED / f"{name}.safetensors"), {"ss_network_dim": "99"}).metadata
    assert (metadata.get("ss_network_dim"), metadata.get("ss_network_alpha")) == expected


def test_layers_of_several_ranks_are_called_dynamic():
    tensors = {"a.lora_down.weight": torch.ones(2, 4), "b.lora_down.weight": torch.ones(3, 4)}
    tensors |= {"a.alpha": torch.tensor(0.5), "b.alpha": torch.tensor(0.5)}
    assert with_true_rank(tensors, {}).metadata == {"ss_network_dim": "Dynamic", "ss_network_alpha": "0.5"}


def test_another_trainers_keys_may_hold_captions_and_stay_private():
    settings = {"adapter": {}, "datasets": [{"repeats": 2, "trainer_keys": "kohya: {caption_prefix: my sister}"}]}
    public = public_metadata({"graft_settings": json.dumps(settings)})
    assert json.loads(public["graft_settings"])["datasets"] == [{"repeats": 2}]
