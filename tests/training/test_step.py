"""The step: its loss, its batches and its numbers."""

import dataclasses
import math

import comfy.ldm.flux.math
import comfy.ldm.modules.attention as attention
import comfy.model_sampling
import kit
import numpy as np
import pytest
import torch
import zoo
from comfy_extras.nodes_model_advanced import ModelSamplingContinuousEDM, ModelSamplingDiscrete, ModelSamplingSD3
from safetensors.torch import load_file

from graft.adapters import ALGORITHMS
from graft.adapters.export import export
from graft.dataset.data import Data
from graft.host.encoding.latents import examples_from_latents
from graft.training.batches import Batches
from graft.training.tuning.probe import Probe

# These mix the samples of a batch, or have conditioning that cannot be batched.
RUN_ALONE = {"minimax_h3", "minimax_h3_image", "ltxav", "ace_step15", "hunyuan_video15_sr", "hunyuan3d21"}
RUN_ALONE |= {"trellis2", "direct3d", "direct3d_11"}


@kit.every_family
def test_a_batch_is_the_mean_of_its_samples_each_run_alone(family, device):
    with kit.trainable(kit.model(family, device)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        items = kit.batch(trainable, kit.data(family, 5, mixed=True))
        Probe(trainable, items[1], 5).plan_memory()
        alone = [kit.gradients(trainable, [dataclasses.replace(item, weight=1)]) for item in items]
        loss, gradient = kit.gradients(trainable, items)
        groups = list(trainable.objective.micro_batches(items, trainable.network.executor.plan.memory.micro_batch))
    assert loss == pytest.approx(np.mean([one for one, _ in alone]), rel=1e-5)
    assert kit.distance(gradient, sum(one for _, one in alone) / 5) < 1e-4
    if family != "seedvr2":  # which mixes them only in older ComfyUI
        assert (len(groups) == 5) == (family in RUN_ALONE)


def discrete(kind):
    return lambda model: ModelSamplingDiscrete().patch(model, kind, False)[0]


def edm(model):
    return ModelSamplingContinuousEDM().patch(model, "edm", 120, 0.002)[0]


def root(sigma, data=1.0):
    return math.sqrt(sigma**2 + data**2)


# The network's input and target, as each kind's paper gives them, from sample x, noise n and sigma s.
NATIVE = {
    "noise": ("sd15", None, lambda x, n, s: ((x + s * n) / root(s), n)),
    "v": ("sd15", discrete("v_prediction"), lambda x, n, s: ((x + s * n) / root(s), (n - s * x) / root(s))),
    "sample": ("sd15", discrete("x0"), lambda x, n, s: ((x + s * n) / root(s), x)),
    "edm": ("sd15", edm, lambda x, n, s: ((x + s * n) / root(s, 0.5), (2 * s * x - n / 2) / root(s, 0.5))),
    "flow": ("flux", None, lambda x, n, s: ((1 - s) * x + s * n, n - x)),
    "cosmos": ("cosmos_predict2", None, lambda x, n, s: ((x + s * n) / (1 + s), n - x)),
    "ddpm v": ("cogvideox", None, lambda x, n, s: ((x + s * n) / root(s), (n - s * x) / root(s))),
}


@pytest.mark.parametrize("sigma", [0.03, 0.9])
@pytest.mark.parametrize("kind", NATIVE)
def test_the_loss_is_the_native_one_at_every_noise_level(kind, sigma):
    family, patch, native = NATIVE[kind]
    model = kit.model(family)
    model = patch(model) if patch else model
    with kit.trainable(model, dtype=None) as trainable:
        calls = kit.network_calls(trainable)
        (item,) = kit.batch(trainable, kit.data(family, 1), sigma)
        loss = trainable.objective.loss([item])
    (args, _, output), clean = calls[0], model.model.latent_format.process_in(item.sample.latent)
    expected_input, target = native(clean, item.noise, sigma)
    torch.testing.assert_close(args[0], expected_input)
    assert loss.item() == pytest.approx((output - target).square().mean().item(), rel=1e-4)


@pytest.mark.parametrize("sigma", [0.1, 0.8, 0.99])
def test_h3_learns_its_audio_on_the_audios_own_schedule_and_at_its_own_scale(sigma):
    """Seen at the network itself, inside whatever this ComfyUI does to carry two clocks through its samplers."""
    shift, calls = 3 / 12, []
    audio_sigma = shift * sigma / (1 + (shift - 1) * sigma)
    with kit.trainable(model := kit.model("minimax_h3"), dtype=None) as trainable:
        network = trainable.context.denoiser.view.diffusion_model
        inner = network._forward

        def watched(x, *args, **kwargs):
            calls.append((x, [*(output := inner(x, *args, **kwargs))]))
            return output

        network._forward = watched
        (item,) = kit.batch(trainable, kit.data("minimax_h3", 1), sigma)
        loss = trainable.objective.loss([item])
    ((x, (video, audio)),), cut = calls, item.sample.streams[0].numel()
    clean = model.model.latent_format.process_in(item.sample.latent)
    if not hasattr(model.model, "audio_scale"):  # ComfyUI 0.30 multiplies it by the slope of the map between the clocks
        audio = audio / (shift / (1 + (shift - 1) * sigma) ** 2)
    torch.testing.assert_close(x[1].flatten(), torch.lerp(clean, item.noise, audio_sigma).flatten()[cut:])
    target = (item.noise - clean).flatten()
    by_hand = (video.flatten() - target[:cut]).square().mean() + (audio.flatten() - target[cut:]).square().mean()
    assert loss.item() == pytest.approx(by_hand.item(), rel=1e-4)


@pytest.mark.parametrize("is_silent", [False, True])
def test_ltx_2_adds_the_mean_error_of_its_audio_to_that_of_its_video(is_silent):
    with kit.trainable(kit.model("ltxav"), dtype=None) as trainable:
        calls = kit.network_calls(trainable)
        (item,) = kit.batch(trainable, kit.data("ltxav", 1), 0.4)
        item = dataclasses.replace(item, sample=dataclasses.replace(item.sample, is_silent=is_silent))
        loss = trainable.objective.loss([item])
    (((x, *_), _, (video, audio)),), cut = calls, item.sample.streams[0].numel()
    clean, noise = item.sample.latent.flatten(), item.noise.flatten()
    torch.testing.assert_close(torch.cat([stream.flatten() for stream in x]), 0.6 * clean + 0.4 * noise)
    video_loss = (video.flatten() - (noise - clean)[:cut]).square().mean()
    audio_loss = (audio.flatten() - (noise - clean)[cut:]).square().mean()
    assert loss.item() == pytest.approx((video_loss + (0 if is_silent else audio_loss)).item(), rel=1e-4)


def test_latents_of_every_size_get_the_models_scaling():
    with kit.trainable(kit.model("sd15"), dtype=None) as trainable:
        calls = kit.network_calls(trainable)
        items = [
            dataclasses.replace(i, noise=0 * i.noise) for i in kit.batch(trainable, kit.data("sd15", 2, True), 1.0)
        ]
        trainable.backward(items)
    for item, (args, _, _) in zip(items, calls, strict=True):
        torch.testing.assert_close(args[0], 0.18215 * item.sample.latent / math.sqrt(2))


def test_each_sdxl_picture_gets_its_own_size():
    model = kit.model("sdxl")
    with kit.trainable(model, dtype=None) as trainable:
        calls = kit.network_calls(trainable)
        items = kit.batch(trainable, kit.data("sdxl", 2, mixed=True))
        trainable.backward(items)
    for item, width, (_, kwargs, _) in zip(items, (64, 96), calls, strict=True):
        expected = model.model.encode_adm(width=width, height=64, **item.sample.conditioning[1])
        torch.testing.assert_close(kwargs["y"], expected)


def test_an_inpainting_model_is_not_shown_the_answer():
    with kit.trainable(kit.model("sd15_inpaint"), dtype=None) as trainable:
        calls = kit.network_calls(trainable)
        conditioning = zoo.conditioning("sd15_inpaint", 0)
        conditioning[0][1]["concat_mask"] = torch.ones(1, 1, 8, 8)
        latents = [{"samples": zoo.latent("sd15_inpaint", seed)} for seed in (0, 1)]
        trainable.backward(kit.batch(trainable, Data(tuple(examples_from_latents(latents, [conditioning], "train")))))
    assert torch.equal(calls[0][0][0][:, 4:], calls[1][0][0][:, 4:])


@pytest.mark.parametrize("family", ["qwen_image", "wan21", "stable_audio", "ltxav"])
def test_mixed_sizes_train_at_any_latent_rank(family, device):
    examples = kit.data(family, 3, mixed=True)
    if family == "qwen_image":
        assert {e.bucket for e in examples.examples} == {(1, 16, 1, 8, 8), (1, 16, 1, 8, 12)}
    result = kit.train(kit.model(family, device), examples, batch_size=2)
    assert len(result.losses) == 3
    assert all(tensor.any() for key, tensor in result.tensors.items() if "blocks_1" not in key)


def test_a_picture_latent_gets_a_time_axis_for_a_video_model():
    flat = Data(
        tuple(
            examples_from_latents(
                [{"samples": zoo.latent("krea2", 0)[:, :, 0]}], [zoo.conditioning("krea2", 0)], "train"
            )
        )
    )
    model = kit.model("krea2")
    assert kit.train(model, flat).losses == kit.train(model, kit.data("krea2", 1), name="other").losses


DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("compute", DTYPES, ids=str)
@pytest.mark.parametrize("stored", kit.slow_but([torch.float16, torch.float8_e4m3fn], DTYPES), ids=str)
@pytest.mark.parametrize("family", [*kit.slow("sd15"), "flux"])
def test_every_pairing_of_model_compute_and_file_dtype_trains(family, stored, compute, device):
    model, examples = kit.model(family, device, dtype=stored), kit.data(family, 1)
    with kit.trainable(model, compute) as trainable:
        assert trainable.context.scaler.is_enabled() == (compute == torch.float16)
        kit.attach(trainable, "LoRA", 4, 0)
        items, trainer = kit.batch(trainable, examples), kit.trainer(trainable, 3e-3)
        losses = [loss for _ in range(12) if (loss := trainer.step(items)) is not None]
        assert {(p.dtype, p.grad.dtype) for p in trainable.parameters()} == {(torch.float32, torch.float32)}
        files = {dtype: export(trainable.network.adapters, dtype) for dtype in DTYPES}
    assert losses[-1] < 0.95 * losses[0]
    for dtype, tensors in files.items():
        assert {tensor.dtype for tensor in tensors.values() if tensor.ndim} == {dtype}
        with kit.trainable(kit.apply_adapter(model, tensors), compute) as trainable:
            assert trainable.objective.loss(items).item() < 0.95 * losses[0]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_value_moves_under_bf16_at_a_small_learning_rate(algorithm, device):
    with kit.trainable(kit.model("flux", device, dtype=torch.bfloat16), torch.bfloat16) as trainable:
        kit.attach(trainable, algorithm, 4, 0)
        before, trainer = [p.detach().clone() for p in trainable.parameters()], kit.trainer(trainable, 1e-4)
        moved = [False] * len(before)
        for _ in range(3):
            trainer.step(kit.batch(trainable, kit.data("flux")))
            moved = [(old != new) | was for old, new, was in zip(before, trainable.parameters(), moved, strict=True)]
        for values in moved:
            # OFT's diagonal cancels out of B - Bᵀ.
            idle = torch.eye(4, dtype=torch.bool, device=device) if "OFT" in algorithm else False
            assert (values | idle).all()


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoRA", "LoKr"], ALGORITHMS))
def test_the_same_seed_gives_the_same_file_and_alpha_is_not_trained(algorithm):
    model, examples = kit.model("flux"), kit.data("flux", 3, mixed=True)
    state = torch.get_rng_state()
    first = kit.train(model, examples, algorithm=algorithm, name="first")
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(99)
    again = kit.train(model, examples, algorithm=algorithm, name="again")
    other = kit.train(model, examples, algorithm=algorithm, name="other", seed=2**64 - 1)
    assert kit.same_tensors(load_file(first.file), load_file(again.file))
    assert not kit.same_tensors(first.tensors, other.tensors)
    alphas = {tensor.item() for key, tensor in first.tensors.items() if key.endswith(".alpha")}
    assert alphas <= ({0} if "OFT" in algorithm else {4})  # a LoKr of whole matrices has none
    assert alphas or algorithm == "LoKr"


@pytest.mark.parametrize("family", ["flux", "sd3"])
def test_an_attention_with_no_backward_pass_is_replaced(family, monkeypatch):
    """As Sage is when ComfyUI starts with it, also where a model does not pass the options on."""
    model, examples = kit.model(family), kit.data(family)
    expected = kit.train(model, examples, name="plain").tensors
    pytorch = attention.attention_pytorch

    def forward_only(*args, **kwargs):
        return pytorch(*args, **kwargs).detach()

    for module in (attention, comfy.ldm.flux.math, comfy.ldm.modules.diffusionmodules.mmdit):
        monkeypatch.setattr(module, "optimized_attention", forward_only)
    model.model_options["transformer_options"]["optimized_attention_override"] = lambda _, *a, **k: forward_only(
        *a, **k
    )
    assert kit.same_tensors(kit.train(model, examples).tensors, expected)
    assert comfy.ldm.flux.math.optimized_attention is forward_only


def test_a_patch_that_cuts_gradients_stops_the_run_and_names_the_layers():
    model = kit.model("flux")
    for block in model.model.diffusion_model.double_blocks:  # on the modules themselves, where no patcher lists it
        block.img_attn.proj.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
        block.txt_attn.proj.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    with pytest.raises(RuntimeError, match=r"No gradient reaches .* double_blocks\.0\.img_attn\.qkv"):
        kit.train(model, kit.data("flux"))


def test_layers_that_the_output_does_not_depend_on_are_left_out_of_the_file():
    keys = kit.train(kit.model("qwen_image"), kit.data("qwen_image")).tensors
    assert "lora_unet_transformer_blocks_0_attn_to_add_out.alpha" in keys
    assert "lora_unet_transformer_blocks_1_attn_to_add_out.alpha" not in keys


def drawn_sigmas(model, family, shape=None):
    with kit.trainable(model, dtype=None) as trainable:
        sample, rng = kit.data(family, 1).largest(), np.random.default_rng(0)
        if shape:
            sample = dataclasses.replace(sample, latent=torch.empty(shape))
        return np.array([trainable.objective.sigma_at(rng.random(), sample) for _ in range(4000)])


@pytest.mark.parametrize(
    ("family", "shape", "log_shift"),
    [
        ("flux", (1, 16, 32, 32), 0.5),
        ("flux", (1, 16, 128, 128), 1.15),
        ("flux2", (1, 128, 64, 64), 1.15),
        ("qwen_image", (1, 16, 1, 128, 256), 0.9),
        ("wan21", None, math.log(3)),
        ("hunyuan_video", None, math.log(7)),
        ("aura_flow", None, math.log(1.73)),  # has no row
        ("krea2", (1, 16, 1, 160, 160), 1.15),
        ("krea2", (1, 16, 1, 32, 32), 0.5),
        ("lens", None, 1.829),  # has no row, and stores a logarithm
    ],
)
def test_flow_models_draw_logit_normal_levels_at_their_familys_shift(family, shape, log_shift):
    sigmas = drawn_sigmas(kit.model(family), family, shape)
    logits = np.log(sigmas / (1 - sigmas))
    assert (logits.mean(), logits.std()) == pytest.approx((log_shift, 1), abs=0.05)


def test_a_model_sampling_node_sets_the_shift():
    sigmas = drawn_sigmas(ModelSamplingSD3().patch(kit.model("wan21"), 9)[0], "wan21")
    assert np.median(sigmas) == pytest.approx(0.9, abs=0.01)


def test_discrete_models_draw_whole_timesteps_evenly():
    table, sigmas = comfy.model_sampling.ModelSamplingDiscrete().sigmas.numpy(), drawn_sigmas(kit.model("sd15"), "sd15")
    assert np.isin(sigmas, table).all()
    assert np.histogram(np.searchsorted(table, sigmas), 4, (0, 1000))[0] == pytest.approx([1000] * 4, rel=0.1)


@pytest.mark.parametrize(("family", "guidance"), [("flux", 1), ("hunyuan_video", 1), ("chroma", 0)])
def test_guidance_is_the_training_value_not_the_sampling_default(family, guidance):
    with kit.trainable(kit.model(family), dtype=None) as trainable:
        calls = kit.network_calls(trainable)
        trainable.backward(kit.batch(trainable, kit.data(family, 1)))
    assert calls[0][1]["guidance"].tolist() == [guidance]


def test_gradients_are_clipped():
    with kit.trainable(kit.model("flux"), dtype=None) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        items = [dataclasses.replace(item, weight=1000) for item in kit.batch(trainable, kit.data("flux"))]
        kit.trainer(trainable, 1e-4).step(items)
        assert kit.flat(p.grad for p in trainable.parameters()).norm() == pytest.approx(1, rel=1e-4)


def test_each_role_has_its_part_in_a_step():
    roles = [
        kit.data("flux", count, role=role) for count, role in [(2, "train"), (6, "regularisation"), (1, "validation")]
    ]
    named = [dataclasses.replace(e, name=f"{e.role} {e.name}") for part in roles for e in part.examples]
    with kit.trainable(kit.model("flux"), dtype=None) as trainable:
        batches = [Batches(Data(tuple(named)), trainable.objective, 2, 0)(step) for step in range(3)]
    assert {item.sample.name for batch in batches for item in batch} == {e.name for e in named[:8]}
    assert all([item.weight for item in batch] == [0.5] * 4 for batch in batches)
