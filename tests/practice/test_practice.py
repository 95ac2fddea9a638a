"""The practice model, and every algorithm learning its concept with the learning rate left alone."""

import files
import kit
import practice_kit
import pytest
import torch

from graft import practice
from graft.adapters import ALGORITHMS
from graft.practice import pictures, pretrain


def test_the_practice_model_is_at_most_8_megabytes():
    assert practice.WEIGHTS.stat().st_size <= 8_000_000


@pytest.mark.parametrize(
    ("colour", "background"), [("red", "navy"), *kit.slow_cases(("yellow", "black"), ("blue", "mint"))]
)
def test_it_draws_what_it_is_told_through_the_stock_sampler(colour, background):
    drawn = practice_kit.draw(practice_kit.parts()[0], f"a large {colour} square on {background}", 2) * 255
    assert drawn.shape == (2, 64, 64, 3)
    assert (drawn[:, 32, 32] - torch.tensor(pictures.COLOURS[colour])).abs().max() < 40
    assert (drawn[:, 2, 2] - torch.tensor(pictures.BACKGROUNDS[background])).abs().max() < 40


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoRA"], ALGORITHMS))
def test_each_algorithm_learns_the_concept_at_its_default_rate(algorithm):
    model, _, _, dataset = practice_kit.parts()
    result = kit.train(model, files.encode(dataset), algorithm=algorithm, rank=16, steps=120, batch_size=4)
    unseen = practice_kit.unseen_toadstools()
    assert practice_kit.loss_on(kit.apply_adapter(model, result.tensors), unseen) < 0.55 * practice_kit.loss_on(
        model, unseen
    )


@kit.needs_muon
@pytest.mark.slow
def test_the_pretraining_script_makes_a_model_that_loads_and_the_shipped_dataset(tmp_path, monkeypatch):
    changes = {
        "VAE_STEPS": 2,
        "MODEL_STEPS": 2,
        "PICTURES": 16,
        "WEIGHTS": tmp_path / "w.safetensors",
        "DATASET": tmp_path / "d",
    }
    for name, value in changes.items():
        monkeypatch.setattr(pretrain, name, value)
    pretrain.main()
    assert practice_kit.draw(pretrain.practice.load(pretrain.WEIGHTS).model, "a star", 1).isfinite().all()
    for made in pretrain.DATASET.glob("*.png"):
        assert pretrain.Image.open(made).tobytes() == pretrain.Image.open(practice.DATASET / made.name).tobytes()
