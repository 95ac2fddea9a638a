"""What each trainer's keys and defaults become."""

import io
import json
import math

import files
import kit
import pytest
import torch
from recipe_kit import (
    SAMPLES,
    from_file,
    from_job,
    from_keys,
    from_text,
    keys_with,
    lora_header,
    unsupported,
    validation_errors,
    values,
)

from graft.dataset.captions.texts import training_captions
from graft.recipes.importing import Choices, NotARecipe, import_recipe
from graft.recipes.importing.recipe import Outcome
from graft.training.optimizers import OPTIMIZERS, parse_arguments
from graft.training.optimizers.base import Hyperparameters

FLUX = {"network_module": "networks.lora_flux", "model_prediction_type": "raw"}
WAN = {"dit": "wan.safetensors", "network_module": "networks.lora_wan", "task": "t2v-14B"}
LYCORIS = {"network_module": "lycoris.kohya"}
METADATA = {
    "ss_base_model_version": "sdxl_base_v1-0",
    "ss_network_module": "lycoris.kohya",
    "ss_network_dim": "24",
    "ss_network_alpha": "12.0",
    "ss_network_args": '{"algo": "loha", "conv_dim": "8", "conv_alpha": "2", "dropout": null}',
    "ss_optimizer": "prodigyopt.prodigy.Prodigy(d_coef=2,betas=(0.9, 0.99),weight_decay=0.1)",
    "ss_learning_rate": "1.0",
    "ss_unet_lr": "None",
    "ss_text_encoder_lr": "[1.0, 1.0]",
    "ss_max_train_steps": "640",
    "ss_num_epochs": "8",
    "ss_noise_offset": "None",
    "ss_debiased_estimation": "True",
    "ss_datasets": json.dumps(
        [{"resolution": [896, 896], "batch_size_per_device": 3, "subsets": [{"keep_tokens": 2, "img_count": 9}]}]
    ),
    "ss_tag_frequency": '{"img": {"private words": 3}}',
    "modelspec.title": "harbour",
}


def assert_gives(imported, expected):
    assert dict(zip(expected, values(imported, *expected), strict=True)) == pytest.approx(expected)


def add_models(base, *names):
    return files.write(base / "models", dict.fromkeys(names, b""))


@pytest.fixture(autouse=True)
def no_models_left(base):
    yield
    for path in (base / "models").rglob("*.safetensors"):
        path.unlink()


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_the_graph_is_valid_and_the_note_names_every_key(path):
    imported = from_file(path)
    assert validation_errors(imported.graph) == {}
    assert unsupported(imported) == ({"random_crop"} if path.name == "sd_scripts.toml" else set())
    words = imported.note.plain().replace(":", " ").replace(",", " ").split()
    assert {entry.key for entry in imported.recipe.entries} <= set(words)
    if path.suffix == ".json":
        written = {entry.key.partition(".")[0] for entry in imported.recipe.entries}
        assert json.loads(path.read_bytes()).keys() - written == {"additional_parameters"}


def test_a_silent_file_gets_the_defaults_of_sd_scripts_and_not_grafts():
    imported = from_text("silent.toml", 'network_module = "networks.lora"')
    expected = {"train.rank": 4, "adapter.alpha": 1, "train.steps": 1600, "train.learning_rate": 2e-6}
    expected |= {"optimizer.momentum": 0.9, "optimizer.ema": 0, "optimizer.weight_decay": 0.01}
    expected |= {"text.adapter_learning_rate": 2e-6, "load.caption_dropout": 0, "train.save_every": 0}
    assert_gives(imported, expected)
    assert "alpha 1" in imported.note.sections["Where the file is silent, as in sd-scripts"][0].text


def test_a_silent_file_gets_the_defaults_of_kohya_ss():
    expected = {"train.learning_rate": 1e-4, "optimizer.schedule": "cosine", "optimizer.warmup_share": 0.1}
    assert_gives(from_keys(LoRA_type="Standard"), expected | {"load.resolution": 512, "load.upscale": False})


def test_a_silent_job_gets_the_defaults_of_ai_toolkit():
    expected = {"train.steps": 1000, "train.learning_rate": 1e-6, "optimizer.arguments": "eps=1e-06"}
    expected |= {"optimizer.ema": 0, "adapter.alpha": 0, "adapter.split_qkv": True, "t5.min_length": 512}
    assert_gives(from_job(), expected | {"loss.distribution": "logit-normal", "loss.shift": 1, "load.resolution": 512})


def test_the_samples():
    expected = {"clip_skip.stop_at_clip_layer": -2, "adapter.conv_rank": 6, "adapter.conv_alpha": 1}
    expected |= {"optimizer.lora_plus": 4, "optimizer.cycles": 1, "optimizer.warmup_steps": 20, "loss.lowest": 0.05}
    imported = from_file("sd_scripts.toml")
    assert_gives(imported, expected | {"load_2.role": "regularisation"})
    assert values(imported, "encode.clip", "text.clip") == [["clip_skip", 0]] * 2

    imported = from_file("kohya_ss_lora.json")
    assert_gives(imported, {"optimizer.epochs": 12, "train.save_every_epochs": 3, "train.name": "lighthouse"})
    assert keys_with(imported, Outcome.IDLE) >= {"clip_skip", "conv_dim", "multires_noise_iterations", "learning_rate"}

    imported = from_file("musubi.toml")
    assert_gives(imported, {"loss.shift": 5, "loss.highest": 0.875, "loss.squeeze_levels": False})
    assert "low_noise" in values(imported, "model.unet_name")[0]
    assert imported.graph.keys().isdisjoint({"low_noise_model", "text"})

    imported = from_file("ai_toolkit.yaml")
    assert_gives(imported, {"load.trigger": "l1ght", "load.more_resolutions": "512", "previews.every": 300})
    assert values(imported, "previews.prompts") == ["[trigger] in a storm\nlighthouse_flux at dawn"]


# fmt: off
@pytest.mark.parametrize(("keys", "expected"), [
    ({"optimizer_type": "Adafactor"}, {"optimizer.optimizer": "Adafactor (relative step)"}),
    ({"optimizer_type": "Adafactor", "optimizer_args": ["relative_step=False"]},
     {"optimizer.optimizer": "Adafactor (transformers)", "optimizer.weight_decay": 0}),
    ({"use_8bit_adam": True}, {"optimizer.optimizer": "AdamW8bit"}),
    ({"lr_scheduler": "polynomial", "lr_scheduler_power": 2, "learning_rate": 1e-4},
     {"optimizer.power": 2, "optimizer.min_lr_ratio": 1e-3}),
    ({"lr_scheduler": "linear", "lr_warmup_steps": 0.05}, {"optimizer.warmup_share": 0.05}),
    ({"max_train_steps": 10, "max_train_epochs": 3}, {"optimizer.epochs": 3}),
    ({"save_every_n_steps": 100, "save_last_n_steps": 250}, {"train.save_every": 100, "train.keep_checkpoints": 3}),
    ({"v_parameterization": True, "zero_terminal_snr": True},
     {"prediction.sampling": "v_prediction", "prediction.zsnr": True}),
    ({"seed": 2**63 + 1}, {"train.seed": 2**63 + 1}),
    ({"LoRA_type": "Standard", "max_grad_norm": 0}, {"optimizer.clip_norm": 1}),
    ({"LoRA_type": "Standard", "num_processes": 2, "train_batch_size": 3}, {"train.batch_size": 6}),
    ({"LoRA_type": "Kohya LoCon", "conv_dim": 8}, {"adapter.conv_rank": 8, "adapter.layers": "whole blocks"}),
    ({"LoRA_type": "Standard", "sample_every_n_steps": 50, "sample_prompts": "a cat --w 640 --n blur\n# no\na dog"},
     {"previews.prompts": "a cat\na dog", "previews.width": 640, "previews.negative": "blur", "previews.every": 50}),
    ({"LoRA_type": "Anima", "anima_checkbox": True, "anima_timestep_sampling": "shift",
      "anima_discrete_flow_shift": 2, "discrete_flow_shift": 9}, {"loss.shift": 2}),
    (LYCORIS | {"network_alpha": 2}, {"adapter.layers": "everything", "adapter.conv_rank": 4, "adapter.conv_alpha": 2}),
    (LYCORIS | {"network_args": ["algo=loha", "preset=attn-mlp"]}, {"train.algorithm": "LoHa", "adapter.conv_rank": 0}),
    (FLUX | {"min_snr_gamma": 5, "noise_offset": 0.1},
     {"loss.min_snr_gamma": 0, "loss.noise_offset": 0, "loss.guidance": 3.5, "loss.shift": 3}),
    (FLUX | {"timestep_sampling": "sigmoid", "discrete_flow_shift": 3}, {"loss.shift": 1}),
    (FLUX | {"timestep_sampling": "flux_shift", "resolution": 1024}, {"loss.shift": 0}),
    (FLUX | {"timestep_sampling": "flux_shift", "model_type": "chroma", "resolution": 1024},
     {"loss.shift": round(math.exp(1.15), 4), "clip.type": "chroma"}),
    (FLUX | {"network_args": ["train_double_block_indices=none", "train_single_block_indices=7,20-21"]},
     {"adapter.blocks": "26, 39-40"}),
    (WAN | {"min_timestep": 500, "discrete_flow_shift": 3}, {"loss.lowest": 0, "loss.highest": 0.75}),
    (WAN | {"timestep_sampling": "logsnr", "logit_mean": -2, "logit_std": 3},
     {"loss.shift": round(math.e, 4), "loss.spread": 1.5}),
    ({"dit": "q.safetensors", "network_module": "networks.lora_qwen_image", "model_version": "edit-2511"},
     {"encode.reference_method": "index_timestep_zero"}),
    ({"dit": "swan.safetensors", "network_module": "networks.lora_zimage"}, {"clip.type": "lumina2"}),
    ({"dit": "k.safetensors", "network_module": "networks.lora_flux"},
     {"model.unet_name": "flux1-dev-kontext_fp8_scaled.safetensors"}),
])
def test_kohyas_keys(keys, expected):
    imported = from_keys(**keys)
    assert_gives(imported, expected)
    assert unsupported(imported) == set()


@pytest.mark.parametrize(("sections", "expected"), [
    ({"train": {"optimizer": "prodigy", "lr": 1e-4}}, {"train.learning_rate": 1}),
    ({"train": {"timestep_type": "shift"}, "model": {"arch": "hidream"}},
     {"loss.distribution": "even", "loss.shift": 3}),
    ({"train": {"steps": 100, "gradient_accumulation_steps": 4}}, {"train.steps": 25, "optimizer.accumulation": 4}),
    ({"train": {"steps": 100}, "model": {"arch": "wan22_14b"}}, {"train.steps": 50}),
    ({"model": {"arch": "wan22_14b", "model_kwargs": {"train_high_noise": False}}}, {"loss.expert": "low noise"}),
    ({"train": {"bypass_guidance_embedding": True}, "model": {"arch": "flex1"}},
     {"loss.bypass_guidance": True, "model.ckpt_name": "Flex.1-alpha.safetensors"}),
    ({"train": {"diff_output_preservation": True, "diff_output_preservation_class": "man"}},
     {"loss.preservation_weight": 1, "load.class_words": "man"}),
    ({"train": {"timestep_type": "linear", "min_denoising_steps": 100}}, {"loss.highest": 0.9}),
    ({"network": {"type": "lokr", "lokr_factor": 8}}, {"adapter.full_matrix": True, "adapter.factor": 8}),
    ({"network": {"network_kwargs": {"only_if_contains": ["transformer.transformer_blocks.1.", "to_k"]}}},
     {"adapter.include": "transformer_blocks.1.*, *to_k*"}),
    ({"network": {"linear": 8, "conv": 4}, "model": {"is_xl": True}}, {"adapter.alpha": 1, "adapter.conv_alpha": 4}),
    ({"datasets": [{"flip_x": True, "num_repeats": 3}, {"is_reg": True}], "trigger_word": "[name]"},
     {"load.repeats": 6, "load.trigger": "job", "load_2.trigger": "", "load_2.role": "regularisation"}),
])
def test_ai_toolkits_keys(sections, expected):
    imported = from_job(**sections)
    assert_gives(imported, expected)
    assert unsupported(imported) == set()


@pytest.mark.parametrize(("keys", "named"), [
    ({"a_new_trick": False}, "a_new_trick"),
    ({"color_aug": "true"}, "color_aug"),
    ({"loss_type": "huber"}, "loss_type"),
    ({"lr_scheduler": "inverse_sqrt"}, "lr_scheduler"),
    ({"optimizer_args": ["no_such=1"]}, "optimizer_args.no_such"),
    ({"network_args": ["block_dims=4,8"]}, "network_args.block_dims"),
    ({"network_module": "networks.lora_flux"}, "model_prediction_type"),  # at its default
    ({"LoRA_type": "LyCORIS/iA3"}, "LoRA_type"),
    ({"LoRA_type": "Standard", "additional_parameters": "--ip_noise_gamma 0.1"}, "--ip_noise_gamma"),
])
def test_what_graft_cannot_do_comes_first_in_the_note(keys, named):
    imported = from_keys(**keys)
    assert unsupported(imported) == {named}
    heading, (line,) = next(iter(imported.note.sections.items()))
    assert heading == "Unsupported: changes what is learnt"
    assert named in line.subject + line.text
# fmt: on


def test_a_loras_metadata_is_a_recipe_and_only_its_header_is_read():
    header = lora_header(METADATA, "lora_unet_mid.hada_w1_a", "lora_te1_mlp.hada_w1_a")
    file = io.BytesIO(header + bytes(1000))
    imported = import_recipe("harbour.safetensors", file)
    assert file.tell() == len(header)
    expected = {"train.algorithm": "LoHa", "train.rank": 24, "adapter.alpha": 12, "adapter.conv_alpha": 2}
    expected |= {"optimizer.optimizer": "Prodigy", "optimizer.weight_decay": 0.1, "text.adapter_learning_rate": 1}
    expected |= {"train.steps": 640, "train.batch_size": 3, "load.resolution": 896, "load.keep_tags": 2}
    assert_gives(imported, expected | {"loss.debiased_estimation": True})
    assert values(imported, "optimizer.arguments")[0].startswith("betas=0.9,0.99 d_coef=2")
    assert unsupported(imported) == set()
    assert "private words" not in imported.note.plain()
    assert "text" not in from_text("unet.safetensors", lora_header(METADATA, "lora_unet_mid.alpha")).graph


def test_its_own_files_are_used_if_comfyui_has_them(base):
    missing = from_file("kohya_ss_lora.json")
    assert values(missing, "model.ckpt_name", "load.folder") == ["sd_xl_base_1.0.safetensors", ""]
    assert keys_with(missing, Outcome.MISSING) == {"pretrained_model_name_or_path", "train_data_dir"}

    add_models(base, "checkpoints/old/harbour_mix.safetensors", "checkpoints/sdxl/harbour_mix.safetensors")
    files.write(base / "datasets/lighthouse/img", {"5_tower/a.png": 1})
    found = from_file("kohya_ss_lora.json")
    checkpoint, folder = values(found, "model.ckpt_name", "load.folder")
    assert (checkpoint.replace("\\", "/"), folder) == ("sdxl/harbour_mix.safetensors", "lighthouse/img")
    assert "Before you run" not in found.note.sections


def test_the_user_can_name_the_model_and_the_dataset(base):
    add_models(base, "checkpoints/whole_flux.safetensors")
    files.write(base / "input/mine", {"a.png": 1})
    imported = from_file("ai_toolkit.yaml", Choices("whole_flux.safetensors", "mine"))
    assert values(imported, "model.ckpt_name", "load.folder") == ["whole_flux.safetensors", "mine"]
    assert validation_errors(imported.graph) == {}
    with pytest.raises(ValueError, match=r"no Flux\.1 file named other\.safetensors"):
        from_file("ai_toolkit.yaml", Choices(model="other.safetensors"))


def test_a_missing_training_adapter_stays_named():
    imported = from_job(model={"arch": "flux", "assistant_lora_path": "someone/keeps-it-fast"})
    assert values(imported, "adapter.helper") == ["keeps-it-fast.safetensors"]
    assert keys_with(imported, Outcome.MISSING) == {"model.assistant_lora_path"}


def loaded(imported):
    return files.load(**imported.graph["load"]["inputs"])


def test_the_dataset_is_read_as_its_keys_say(base):
    pictures = {"img/5_tower/a.png": files.picture(1, (900, 900)), "img/5_tower/a.txt": "not this"}
    files.write(base / "datasets/lighthouse", pictures | {"img/5_tower/a.tags": "red, tall\nnor this"})
    dataset = loaded(from_file("sd_scripts.toml"))
    (item,) = dataset.items
    assert (item.options.repeats, item.rules.framing.shapes) == (5, ((512, 640),))
    forms = set(training_captions(item))
    assert len(forms) > 1
    assert {tag for form in forms for tag in form.split(", ") if tag} == {"coast", "red", "tall"}


def test_a_dataset_file_inherits_the_recipes_keys_and_gives_its_batch_size(base):
    toml = '[general]\nbatch_size = 5\n[[datasets]]\nkeep_tokens = 3\n[[datasets.subsets]]\nimage_dir = "img"'
    files.write(base / "datasets/set", {"data.toml": toml, "img/a.png": 1, "img/a.cap": "a tower"})
    keys = {"caption_extension": ".cap", "keep_tokens": 1, "caption_dropout_rate": 0.05, "resolution": 1024}
    imported = from_keys(dataset_config="/elsewhere/set/data.toml", train_batch_size=2, **keys)
    (item,) = loaded(imported).items
    assert (item.captions, item.options.keep_tags, item.options.caption_dropout) == (("a tower",), 3, 0.05)
    assert values(imported, "train.batch_size") == [5]


def test_without_its_text_encoder_ai_toolkit_trains_on_the_trigger_alone(base):
    files.write(base / "datasets/set", {"a.png": 1, "a.txt": "a tower"})
    imported = from_job(trigger_word="l1ght", train={"unload_text_encoder": True}, datasets=[{"folder_path": "set"}])
    assert [training_captions(item) for item in loaded(imported).items] == [["l1ght"]]


def test_no_secret_and_no_folder_of_the_author_is_copied():
    imported = from_keys(
        LoRA_type="Standard",
        huggingface_token="SECRET",
        some_new_key="SECRET",
        optimizer_args="api_key=SECRET",
        pretrained_model_name_or_path="https://me:SECRET@host/a/model.safetensors?token=SECRET",
        train_data_dir="C:\\Users\\SECRET\\img",
        resume="/home/SECRET/state",
        training_comment="SECRET",
        additional_parameters="--wandb_api_key SECRET --password=SECRET",
    )
    assert "SECRET" not in json.dumps(imported.graph) + imported.note.markdown() + imported.note.plain()
    assert "huggingface_token" in imported.note.plain()


def test_a_module_or_optimiser_that_a_file_names_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    imported = from_keys(network_module="planted", optimizer_type="planted.Adam", learning_rate=1)
    assert unsupported(imported) == {"network_module", "optimizer_type"}
    assert_gives(imported, {"train.algorithm": "LoRA", "optimizer.optimizer": "AdamW", "train.learning_rate": 0})


@pytest.mark.parametrize("name", ["kohya_ss_lora.json", "sd_scripts.toml", "ai_toolkit.yaml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_reads_the_same(name, encoding):
    text = (SAMPLES / name).read_text("utf-8").replace("\n", "\r\n")
    assert from_text(name, text.encode(encoding)).graph == from_file(name).graph


WIDE = f"a0: &a0 {[0] * 300}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(15))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "config: !!python/object/apply:os.getcwd []", "is not valid YAML"),
        ("a.yaml", WIDE, "aliases stand for more than"),
        ("a.yaml", "config: &c {process: [*c]}", "aliases stand for more than"),
        ("a.yaml", "config: {process: [{type: sd_trainer}]}", "trains no adapter"),
        ("a.toml", "#" * 1_000_001, "larger than the limit"),
        ("a.toml", "network_dim = 'many'", "network_dim should be a number, not 'many'"),
        ("a.toml", "network_dim = 4.5", "network_dim should be a whole number"),
        ("a.toml", "network_dim = 5000", "network_dim would make `rank` 5000"),
        ("a.toml", "network_dim = 4\nlearning_rate = nan", "learning_rate should be a number"),
        ("a.toml", "network_dim = 4\nenable_bucket = true\nbucket_reso_steps = 0", "bucket_reso_steps cannot be 0"),
        ("a.toml", "network_module = 'networks.lora_framepack'", "no loaders for its model"),
        ("a.toml", "pretrained_model_name_or_path = 'a.ckpt'", "trains no adapter"),
        ("a.toml", "[[datasets]]\nresolution = 512", "describes a dataset"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_by_name(name, content, message):
    with pytest.raises(ValueError, match=f"(?s)^{name}.*{message}"):
        from_text(name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", '{"templates": []}'), ("a.png", ""), ("a.safetensors", lora_header({})), ("a.safetensors", "x" * 99)],
)
def test_other_files_are_no_recipes(name, content):
    with pytest.raises(NotARecipe):
        from_text(name, content)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "family"),
    [
        *{"sd3": "sd3", "chroma": "chroma", "flux2": "flux2", "hidream": "hidream", "lumina2": "lumina2"}.items(),
        *{"omnigen2": "omnigen2", "qwen_image": "qwen_image", "zimage": "z_image", "wan21": "wan21"}.items(),
    ],
)
def test_the_layers_that_a_job_chooses_exist_in_its_model(arch, family):
    ignored = ["ff_i.experts", "ff_i.gate"] if arch == "hidream" else []
    imported = from_job(model={"arch": arch}, network={"network_kwargs": {"ignore_if_contains": ignored}})
    with kit.trainable(kit.model(family), adapter=imported.graph["adapter"]["inputs"]) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        paths = [part.path for part in trainable.network.adapters]
    assert paths
    assert not [path for path in paths if "ff_i.experts" in path]


@pytest.mark.parametrize("name", ["AdamW", "Prodigy", "DAdaptAdam", "Lion"])
def test_an_optimiser_has_its_librarys_defaults_and_none_of_grafts(name):
    inputs = from_keys(optimizer_type=name, learning_rate=1).graph["optimizer"]["inputs"]
    recipe = OPTIMIZERS[inputs["optimizer"]]
    hyper = Hyperparameters(1, inputs["weight_decay"], inputs["momentum"], parse_arguments(inputs["arguments"]))
    parameters = [torch.nn.Parameter(torch.ones(2))]
    assert recipe.build(parameters, 1, hyper).defaults == recipe.library()(parameters, lr=1, **recipe.fixed).defaults


def test_padding_that_flux_masks_is_left_out():
    assert from_keys(**FLUX).graph["t5"]["inputs"]["min_length"] == 512
    masked = from_keys(**FLUX, apply_t5_attn_mask=True)
    assert masked.graph["t5"]["inputs"]["min_length"] == 0
    assert unsupported(masked) == set()


def from_lora(**metadata):
    return from_text("old.safetensors", lora_header(METADATA | metadata))


def test_a_loras_v_prediction_is_read_from_its_modelspec():
    imported = from_lora(**{"modelspec.prediction_type": "v", "ss_zero_terminal_snr": "True"})
    assert values(imported, "prediction.sampling", "prediction.zsnr") == ["v_prediction", True]
    assert unsupported(imported) == set()


def test_a_lora_from_several_gpus_keeps_its_whole_batch():
    sizes = {"ss_batch_size_per_device": "2", "ss_gradient_accumulation_steps": "2", "ss_total_batch_size": "16"}
    assert values(from_lora(**sizes, ss_datasets="None"), "train.batch_size", "optimizer.accumulation") == [8, 2]


def test_minimax_h3_has_its_scripts_own_shift_after_its_range():
    h3 = {"dit": "h3.safetensors", "network_module": "networks.lora_minimax_h3", "task": "t2va"}
    assert values(from_keys(**h3), "loss.distribution", "loss.shift") == ["even", 12]
    assert values(from_keys(**h3, h3_shift_video=3, max_timestep=500), "loss.shift", "loss.highest") == [3, 0.75]


def test_a_text_encoder_trains_though_the_one_before_it_does_not():
    imported = from_keys(**FLUX, text_encoder_lr=[0, 1e-5], network_args=["train_t5xxl=True"])
    assert values(imported, "text.adapter_learning_rate", "text.encoders") == [1e-5, "all"]
    assert unsupported(imported) == {"text_encoder_lr"}


def test_kohya_ss_restarts_once_an_epoch_if_its_cycles_are_empty():
    keys = {"LoRA_type": "Standard", "lr_scheduler": "cosine_with_restarts", "epoch": 30}
    assert values(from_keys(**keys, lr_scheduler_num_cycles=""), "optimizer.cycles") == [30]


@pytest.mark.parametrize(("module", "task"), [("lora_hv_1_5", "i2v"), ("lora_minimax_h3", "ref2va")])
def test_a_task_for_another_model_is_refused(module, task):
    with pytest.raises(ValueError, match="no loaders"):
        from_keys(dit="a.safetensors", network_module=f"networks.{module}", task=task)


@pytest.mark.parametrize(("boundary", "wanted"), [(875, set()), (0.5, {"timestep_boundary"})])
def test_only_the_experts_own_boundary_is_supported(boundary, wanted):
    experts = WAN | {"task": "t2v-A14B", "dit_high_noise": "high.safetensors", "timestep_boundary": boundary}
    assert unsupported(from_keys(**experts)) == wanted
    assert "all the steps" in from_keys(**experts).note.markdown()


def test_a_name_does_not_make_a_model_what_it_is_not():
    de_turbo = from_job(model={"arch": "zimage:deturbo", "name_or_path": "ostris/Z-Image-De-Turbo"})
    assert de_turbo.recipe.model_name == "Z-Image"
    qwen = {"dit": "qwen_image_edit_2509.safetensors", "network_module": "networks.lora_qwen_image"}
    assert from_keys(**qwen, model_version="original").recipe.model_name == "Qwen-Image"
