"""Memory at real sizes, each in a process of its own. Without a gpu, shapes are traced on the stand-in."""

import pytest
import torch
from measure import isolated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("case", "gigabytes"), [("flux.1", 2.5), ("flux.1", 4), ("qwen-image", 3), ("qwen-image", 6)])
def test_fp8_models_train_at_1024_pixels_on_small_gpus(case, gigabytes):
    found = isolated("memory", "under_a_limit", case, gigabytes)
    assert found["peak"] < gigabytes * 2**30
    assert found["estimate"] == pytest.approx(found["peak"], rel=0.1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about training on the CPU")
def test_training_adds_less_than_a_quarter_of_the_weights_to_the_process():
    size, grown = isolated("memory", "growth", "flux-2gb")
    assert size > 2**31
    assert grown < size / 4
