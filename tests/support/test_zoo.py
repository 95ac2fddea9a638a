"""The zoo's models must work in stock ComfyUI, or nothing that is tested on them means much."""

import comfy.model_base
import comfy.sample
import comfy.sd
import kit
import pytest
import torch
import zoo
from safetensors.torch import load_file

EVERY_FAMILY = kit.slow_but(zoo.CORE, zoo.FAMILIES)


@torch.inference_mode()
def one_step(model, latent, conditioning):
    """The result of one stock sampling step, flattened."""
    as_sampled = latent if latent.is_nested else model.model.process_latent_in(latent)  # which may change its shape
    noise = comfy.sample.prepare_noise(as_sampled, seed=0)
    result = comfy.sample.sample(
        model,
        noise,
        steps=1,
        cfg=1.0,
        sampler_name="euler",
        scheduler="simple",
        positive=conditioning,
        negative=conditioning,
        latent_image=latent,
        denoise=0.5,
        disable_pbar=True,
        seed=0,
    )
    return torch.cat([stream.flatten() for stream in (result.unbind() if result.is_nested else [result])])


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_stock_sampling_is_finite_and_follows_the_conditioning(name):
    model, latent = zoo.build(name), zoo.latent(name, 0)
    first, second = (one_step(model, latent, zoo.conditioning(name, seed)) for seed in (0, 1))
    wide = one_step(model, zoo.latent(name, 0, wide=True), zoo.conditioning(name, 0, tokens=9))

    assert torch.cat([first, second, wide]).isfinite().all()
    assert (first - second).norm() > 1e-3 * first.norm()
    assert len(wide) > len(first) or zoo.FAMILIES[name].fixed_size


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_the_seed_decides_every_weight(name):
    first, again, other = (zoo.build(name, seed).model.state_dict() for seed in (0, 0, 1))
    for key, tensor in first.items():
        assert torch.equal(tensor, again[key]), key
        if tensor.numel() and not key.startswith("model_sampling.") and not key.endswith("inv_freq"):
            assert not torch.equal(tensor, other[key]), key


def test_sd21_predicts_v():
    assert zoo.build("sd21").model.model_type is comfy.model_base.ModelType.V_PREDICTION


@pytest.mark.parametrize(
    ("name", "overrides", "width"),
    [
        ("sd15", {}, 768),
        ("flux", {}, None),
        ("flux", {"hidden_size": 256, "depth": 1, "depth_single_blocks": 3, "context_in_dim": 40}, 40),
    ],
)
def test_the_stock_loader_reads_a_saved_model(name, overrides, width, tmp_path):
    path = tmp_path / "model.safetensors"
    zoo.save(name, path, **overrides)
    with torch.inference_mode():
        model = comfy.sd.load_diffusion_model(str(path), {"dtype": torch.float32})

    assert type(model.model.model_config).__name__ == zoo.FAMILIES[name].model
    torch.testing.assert_close(model.model.diffusion_model.state_dict(), load_file(path), rtol=0, atol=0)
    assert one_step(model, zoo.latent(name, 0), zoo.conditioning(name, 0, width=width)).isfinite().all()


@pytest.mark.slow
@torch.inference_mode()
def test_the_stock_loader_reads_a_saved_clip(tmp_path):
    path = tmp_path / "clip_l.safetensors"
    zoo.save_clip_l(path)
    clip = comfy.sd.load_clip([str(path)], clip_type=comfy.sd.CLIPType.STABLE_DIFFUSION)
    assert clip.cond_stage_model.clip_l.transformer.state_dict().keys() == load_file(path).keys()
    path.unlink()

    cat, dog = (clip.encode_from_tokens_scheduled(clip.tokenize(text))[0] for text in ("a cat", "a dog"))
    assert cat[0].isfinite().all() and cat[1]["pooled_output"].isfinite().all()
    assert not torch.allclose(cat[0], dog[0])
