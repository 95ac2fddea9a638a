"""The private view: equal to the user's MODEL, on its memory, and leaving no trace."""

import comfy.model_management
import comfy.sd
import comfy_kitchen
import kit
import pytest
import torch
import zoo
from comfy_extras.nodes_model_advanced import ModelSamplingDiscrete, ModelSamplingFlux

from graft.adapters import ALGORITHMS
from graft.adapters.export import export
from graft.dataset.data import Data
from graft.host.encoding.latents import examples_from_latents


@kit.every_family
def test_the_view_gives_the_stock_output(family, device):
    model, (sample, noisy) = kit.model(family, device), kit.one_sample(family)
    expected = kit.stock_denoised(model, sample, noisy, 0.6)
    with kit.trainable(model) as trainable:
        assert kit.distance(kit.graft_denoised(trainable, sample, noisy, 0.6), expected) < 1e-5


@pytest.mark.parametrize("family", ["flux", "sd15"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_upstream_adapters_and_sampling_nodes_are_honoured(algorithm, family, device):
    source, (sample, noisy) = kit.model(family, device), kit.one_sample(family)
    upstream = kit.adapter_file(source, algorithm)
    with torch.inference_mode():
        model = comfy.sd.load_lora_for_models(source, None, upstream, 0.7, 0)[0]
        model = kit.apply_adapter(model, kit.adapter_file(source, "LoRA", seed=1))
        bias = next(key for key in model.model.state_dict() if key.endswith("norm1.bias") or key.endswith("qkv.bias"))
        model.add_patches({bias: (torch.ones_like(model.model.state_dict()[bias]),)})
        if family == "flux":
            model = ModelSamplingFlux().patch(model, 2, 0.5, 1024, 1024)[0]
        else:
            model = ModelSamplingDiscrete().patch(model, "v_prediction", False)[0]
    plain = kit.stock_denoised(source, sample, noisy, 0.6)
    expected = kit.stock_denoised(model, sample, noisy, 0.6)  # leaves the patches merged into the shared weights
    assert kit.distance(plain, expected) > 0.05
    with kit.trainable(model) as trainable:
        assert kit.distance(kit.graft_denoised(trainable, sample, noisy, 0.6), expected) < 1e-5


def test_an_upstream_lora_on_part_of_a_fused_layer_is_honoured():
    source, (sample, noisy) = kit.model("flux"), kit.one_sample("flux")
    key = "transformer.transformer_blocks.0.attn.to_k"
    model = kit.apply_adapter(
        source, {f"{key}.lora_A.weight": torch.randn(2, 32), f"{key}.lora_B.weight": torch.randn(32, 2)}
    )
    expected = kit.stock_denoised(model, sample, noisy, 0.6)
    assert kit.distance(kit.stock_denoised(source, sample, noisy, 0.6), expected) > 1e-3
    with kit.trainable(model, dtype=None) as trainable:
        assert kit.distance(kit.graft_denoised(trainable, sample, noisy, 0.6), expected) < 1e-5


def test_the_view_holds_no_second_copy_of_the_weights_even_under_a_lora():
    source = kit.model("flux")
    own = {tensor.data_ptr() for tensor in source.model.state_dict().values()}
    with kit.trainable(kit.apply_adapter(source, kit.adapter_file(source, "LoRA")), dtype=None) as trainable:
        assert {part.data_ptr() for layer in trainable.network.layers.values() for part in layer.weight.tensors} <= own
        assert {parameter.data_ptr() for parameter in trainable.context.denoiser.view.parameters()} <= own


def switches():
    attention = comfy.ldm.modules.attention.optimized_attention
    return comfy.model_management.in_training, attention, comfy_kitchen.rms_rope, torch.is_grad_enabled()


@pytest.mark.parametrize("ending", ["success", "error", "cancel"])
def test_a_model_from_inference_mode_trains_and_is_left_as_it_was(ending, device, base):
    source, (sample, noisy) = kit.model("cosmos_predict2", device), kit.one_sample("cosmos_predict2")
    model = kit.apply_adapter(source, kit.adapter_file(source, "LoKr"))
    assert all(parameter.is_inference() for parameter in model.model.parameters())
    weights = {key: value.clone() for key, value in model.model.state_dict().items()}
    before, set_before = kit.stock_denoised(model, sample, noisy, 0.6), switches()

    def interfere(done):
        if done == 2 and ending == "error":
            raise OSError("unplugged")
        if done == 2 and ending == "cancel":
            comfy.model_management.interrupt_current_processing()

    if ending == "success":
        assert kit.train(model, kit.data("cosmos_predict2")).steps == 3
    else:
        with pytest.raises(OSError if ending == "error" else comfy.model_management.InterruptProcessingException):
            kit.train(model, kit.data("cosmos_predict2"), [interfere])
        assert list(base.glob("output/graft/my_lora/checkpoints/*_000002.safetensors"))
    assert switches() == set_before
    assert kit.same_tensors(model.model.state_dict(), weights)
    assert not any("forward" in vars(module) for module in model.model.modules())
    assert torch.equal(kit.stock_denoised(model, sample, noisy, 0.6), before)


def test_a_bypass_lora_is_refused_by_name():
    source = kit.model("flux")
    with kit.trainable(source, dtype=None) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        tensors = export(trainable.network.adapters, torch.float32)
    model = comfy.sd.load_bypass_lora_for_models(source, None, tensors, 1, 0)[0]
    with pytest.raises(ValueError, match="bypass_lora"):
        kit.train(model, kit.data("flux"))


def test_latents_from_another_models_vae_are_refused():
    with pytest.raises(ValueError, match="Latent 1 has a latent of 4 channels, but Flux takes 16"):
        kit.train(kit.model("flux"), kit.data("sd15", 1))


def test_text_from_another_models_encoder_is_refused():
    latents, text = [{"samples": zoo.latent("flux", 0)}], zoo.conditioning("flux", 0, width=40)
    with pytest.raises(RuntimeError, match=r"(?s)Flux cannot run on Latent 1.*text encoder"):
        kit.train(kit.model("flux"), Data(tuple(examples_from_latents(latents, [text], "train"))))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda latents, texts: (latents, texts[:2]), "3 latents but 2 conditionings"),
        (lambda latents, texts: (latents, [texts[0] + texts[1]]), "Conditioning 1 blends 2 prompts"),
        (lambda latents, texts: (latents, [[[texts[0][0][0], {"control": object()}]]]), "a ControlNet"),
        (lambda latents, texts: ([{"samples": latents[0]["samples"] / 0}], texts[:1]), "Latent 1 holds NaN"),
    ],
)
def test_latents_and_conditioning_that_cannot_be_paired_are_refused(change, message):
    latents = [{"samples": zoo.latent("flux", seed)} for seed in range(3)]
    with pytest.raises(ValueError, match=message):
        examples_from_latents(*change(latents, [zoo.conditioning("flux", seed) for seed in range(3)]), "train")


def test_the_compiler_can_first_be_imported_during_a_run():
    """Its import lists the decompositions of all ops, among which ComfyUI's are overridden meanwhile."""
    with kit.trainable(kit.model("flux")):
        assert torch.ops.aten.silu.default in {**torch._decomp.core_aten_decompositions()}
