"""Continuing from other trainers' files."""

import kit
import pytest
import torch
import zoo
from comfy_extras.nodes_train import TrainLoraNode
from lycoris.modules import ButterflyOFTModule, DiagOFTModule, GLoRAModule, LoConModule, LohaModule, LokrModule
from peers import diffusers_flux
from peft import get_peft_model_state_dict
from safetensors.torch import save_file
from test_adapters import Case

from graft.adapters import ALGORITHMS
from graft.adapters.export import export
from graft.adapters.settings import AdapterSettings
from graft.host.lora.file import LoraFile

START = AdapterSettings(continue_from="start.safetensors")


def store(tensors, loras):
    save_file(
        {key: tensor.detach().clone().contiguous() for key, tensor in tensors.items()}, loras / START.continue_from
    )


def check_continues(build, tensors, loras, examples=None):
    """Step 0 is the file, in training and saved again; and training moves it."""
    store(tensors, loras)
    examples = examples or kit.data("flux", 1)
    sample = examples.largest()
    noisy = torch.randn(sample.latent.shape)
    expected = kit.stock_denoised(kit.apply_adapter(build(), tensors), sample, noisy, 0.6)
    assert kit.distance(kit.stock_denoised(build(), sample, noisy, 0.6), expected) > 1e-3
    with kit.trainable(build(), adapter=START) as trainable:
        kit.attach(trainable, "OFT", 99, 0)  # the file decides
        assert kit.distance(kit.graft_denoised(trainable, sample, noisy, 0.6), expected) < 1e-5
        saved = export(trainable.network.adapters, torch.float32)
    assert kit.distance(kit.stock_denoised(kit.apply_adapter(build(), saved), sample, noisy, 0.6), expected) < 1e-5
    trained = kit.train(build(), examples, adapter=START).tensors
    assert trained.keys() == saved.keys()
    assert not kit.same_tensors(trained, saved)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_grafts_own_files_continue(algorithm, loras):
    check_continues(lambda: kit.model("flux"), kit.adapter_file(kit.model("flux"), algorithm), loras)


def test_a_peft_file_with_split_q_k_and_v_continues(loras):
    sizes = {"hidden_size": 128, "num_heads": 1, "axes_dim": [16, 56, 56]}
    network = kit.model("flux", **sizes).model
    theirs = diffusers_flux(network.diffusion_model.state_dict(), network.model_config.unet_config, 2)
    tensors = {f"transformer.{k}": 0.1 * torch.randn(v.shape) for k, v in get_peft_model_state_dict(theirs).items()}
    tensors |= {"transformer.norm_out.linear.lora_A.weight": torch.randn(2, 128) / 9}  # its rows are in another order
    tensors |= {"transformer.norm_out.linear.lora_B.weight": torch.randn(256, 2)}
    check_continues(lambda: kit.model("flux", **sizes), tensors, loras)


def test_a_lokr_on_split_q_and_v_continues(loras):
    keys = [f"lycoris_transformer_blocks_0_attn_to_{part}" for part in "qv"]
    tensors = {f"{key}.lokr_w{n}": torch.randn(size, size) / 3 for key in keys for n, size in ((1, 4), (2, 8))}
    check_continues(lambda: kit.model("flux"), tensors, loras)


@pytest.mark.parametrize("algorithm", ["LoRA", "OFT", *kit.slow("LoHa", "LoKr")])
def test_a_file_from_comfyuis_trainer_continues_with_its_bias_and_norm_changes(algorithm, loras):
    def build(**unused):
        return kit.model("sd15")

    model = build()
    model.cached_patcher_init = build, ()
    inputs = {w.id: w.default for w in TrainLoraNode.define_schema().inputs if hasattr(w, "default")}
    inputs |= {"model": model, "steps": 2, "rank": 2, "algorithm": algorithm, "learning_rate": 0.01}
    inputs |= {"training_dtype": "fp32", "lora_dtype": "fp32"}
    data = {"latents": [{"samples": zoo.latent("sd15", 0)}], "positive": [zoo.conditioning("sd15", 0)]}
    with torch.inference_mode():
        tensors = TrainLoraNode.execute(**data, **{name: [value] for name, value in inputs.items()})[0]
    assert any(key.endswith(".diff_b") for key in tensors)
    check_continues(build, tensors, loras, kit.data("sd15", 1))


LYCORIS = [
    (LoConModule, {}),
    (LoConModule, {"use_tucker": True}),
    (LoConModule, {"weight_decompose": True, "wd_on_out": True}),
    (LoConModule, {"weight_decompose": True, "wd_on_out": False}),
    (LohaModule, {}),
    (LohaModule, {"use_tucker": True}),
    (LokrModule, {"factor": 4}),
    (LokrModule, {"factor": 4, "use_tucker": True}),
    (LokrModule, {"factor": 16, "decompose_both": True}),
    (LokrModule, {"full_matrix": True}),
    (DiagOFTModule, {"constraint": 0.5}),
    (ButterflyOFTModule, {}),
    (ButterflyOFTModule, {"rescaled": True, "constraint": 2.0}),
]


def lycoris_file(module, options, kind, loras):
    theirs = module("layer", Case("LoRA", kind, 1).plain, lora_dim=2 if module is LokrModule else 4, alpha=1, **options)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    store(tensors := {f"lora_unet_layer.{key}": value for key, value in theirs.state_dict().items()}, loras)
    return theirs, tensors


@pytest.mark.parametrize("kind", ["linear", "2-D"])
@pytest.mark.parametrize(("module", "options"), LYCORIS, ids=str)
def test_lycoris_files_continue_and_save_as_the_stock_loader_reads_them(module, options, kind, loras, caplog):
    theirs, tensors = lycoris_file(module, options, kind, loras)
    case = Case(None, kind, None, file=LoraFile(START.continue_from))
    assert kit.distance(case.untrained, case.plain(case.x)) > 1e-4
    # The stock loader fails on a LoKr's Tucker core, so there LyCORIS itself is the reference.
    expected = theirs(case.x) if "lora_unet_layer.lokr_t2" in tensors else case.stock(tensors)
    assert kit.distance(case.untrained, expected) < 1e-5
    assert kit.distance(case.output, case.stock(case.file)) < 1e-5
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize(
    ("module", "options"),
    [(GLoRAModule, {}), (LohaModule, {"weight_decompose": True}), (DiagOFTModule, {"rescaled": True})],
)
def test_kinds_that_cannot_be_continued_are_refused_by_name(module, options, loras):
    lycoris_file(module, options, "linear", loras)
    with pytest.raises(ValueError, match=r"Graft cannot \w+ lora_unet_layer in start\.safetensors"):
        Case(None, "linear", None, file=LoraFile(START.continue_from))


def pair(key, outputs=96, inputs=32):
    return {f"{key}.lora_up.weight": torch.ones(outputs, 1), f"{key}.lora_down.weight": torch.ones(1, inputs)}


QKV = "lora_unet_double_blocks_0_img_attn_qkv"


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (pair("lora_unet_nowhere"), "no place in this run, such as lora_unet_nowhere.*another model"),
        (pair("lora_te_text_model_encoder_layers_0_mlp_fc1"), "lora_te_text_model.*Connect Text Settings"),
        (pair(QKV, inputs=64), f"{QKV} in start.safetensors does not fit"),
        (pair("transformer.transformer_blocks.0.attn.to_k", 32), "covers the same outputs"),
        ({"lora_unet_img_in.lora_up.weight": torch.ones(32, 1)}, "lora_unet_img_in.lora_down.weight"),
        ({f"{QKV}.alpha": torch.tensor(torch.nan)}, "NaN"),
    ],
)
def test_nothing_in_a_file_is_dropped(extra, message, loras):
    store(pair(QKV) | extra, loras)
    with pytest.raises(ValueError, match=message):
        kit.train(kit.model("flux"), kit.data("flux"), adapter=START)


def test_a_damaged_file_is_named(loras):
    (loras / START.continue_from).write_bytes(b"<html>")
    with pytest.raises(ValueError, match=r"start\.safetensors cannot be read"):
        kit.train(kit.model("flux"), kit.data("flux"), adapter=START)
