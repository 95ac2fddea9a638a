"""How far Load LoRA, which rounds each merged weight to the file's format, is from a preview, which does not."""

import comfy.model_management
import comfy.sd
import formats
import kit
import pytest
import torch

from graft.adapters.export import export

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "size", "change", "gap"),
    [  # the table in docs/adapters.md
        pytest.param("plain fp8", 0.003, 0.002, 0.009, marks=slow),
        pytest.param("plain fp8", 0.03, 0.035, 0.020, marks=slow),
        ("scaled fp8", 0.003, 0.002, 0.009),
        pytest.param("scaled fp8", 0.03, 0.035, 0.021, marks=slow),
        pytest.param("bf16", 0.003, 0.002, 0.001, marks=slow),
        pytest.param("bf16", 0.03, 0.035, 0.001, marks=slow),
    ],
)
def test_load_lora_differs_from_a_preview_by_its_rounding(name, size, change, gap):
    model, in_fp32 = formats.load(name)
    sample = formats.data().largest()
    noisy = torch.randn(sample.latent.shape, generator=torch.Generator().manual_seed(3))
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", rank=4, seed=0)
        untrained = kit.graft_denoised(trainable, sample, noisy, 0.5)
        kit.stir(trainable, size)
        preview = kit.graft_denoised(trainable, sample, noisy, 0.5)
        tensors = export(trainable.network.adapters, torch.float32)

    def from_the_preview(patcher):
        return kit.distance(kit.stock_denoised(patcher, sample, noisy, 0.5), preview)

    assert kit.distance(preview, untrained) == pytest.approx(change, rel=0.25)
    assert from_the_preview(kit.apply_adapter(model, tensors)) == pytest.approx(gap, rel=0.35)
    # With the same weights and no rounding, they agree.
    assert from_the_preview(kit.apply_adapter(in_fp32, tensors)) < 1e-5
    if "fp8" in name:  # on a bf16 model, this loader rounds the adapter itself to bf16
        with torch.inference_mode():
            bypassed, _ = comfy.sd.load_bypass_lora_for_models(model, None, tensors, 1, 0)
        assert from_the_preview(bypassed) < 1e-5
        comfy.model_management.unload_all_models()
