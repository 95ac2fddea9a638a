"""Modulation layers are found by tracing and computed ahead, and a run learns the same."""

import dataclasses
import functools

import kit
import pytest

from graft.adapters.settings import AdapterSettings
from graft.dataset.data import Data
from graft.offload import stream
from graft.runtime.formats.precomputed import PrecomputedWeight
from graft.training import lookahead
from graft.training.settings import LossSettings, PerformanceSettings
from graft.training.tuning.compiling import CompileTuner
from graft.training.tuning.switching import switch_to

STREAMED = PerformanceSettings(blocks_to_swap=1, recompute="every block")


@pytest.fixture
def uses(monkeypatch):
    """Its last number counts the uses of precomputed layers' weights."""
    counts, fetch = [0], stream.Streamer._fetch

    def counted(self, name, index):
        counts[-1] += "precomputed" in name
        return fetch(self, name, index)

    monkeypatch.setattr(stream.Streamer, "_fetch", counted)
    return counts


def precomputed(family, device, **settings):
    with kit.job(kit.model(family, device), kit.data(family), **settings) as job:
        layers = job.trainer.model.network.layers
        return {path for path, layer in layers.items() if isinstance(layer.weight, PrecomputedWeight)}


@pytest.mark.parametrize(("family", "count"), [("flux", 6), ("qwen_image", 4), ("wan21", 0)])
def test_the_modulation_layers_are_found_and_no_others(family, count, gpu):
    paths = precomputed(family, gpu.device)
    assert len(paths) == count and all("mod" in path for path in paths)


def test_a_layer_that_trains_or_follows_one_that_does_is_not_computed_ahead(gpu):
    assert not precomputed("flux", gpu.device, adapter=AdapterSettings(include="time_in"))
    assert len(precomputed("flux", gpu.device, adapter=AdapterSettings(include="qkv, img_mod"))) == 4


@pytest.mark.parametrize("batch_size", [*kit.slow(1), 2])
@pytest.mark.parametrize("family", ["flux", *kit.slow("qwen_image")])
def test_their_weights_are_sent_once_for_many_steps_and_the_file_is_the_same(
    family, batch_size, gpu, uses, monkeypatch, caplog
):
    caplog.set_level("INFO")
    monkeypatch.setattr(lookahead, "PASSES_AHEAD", 3)
    run = functools.partial(kit.train, kit.model(family, gpu.device), kit.data(family, 4), batch_size=batch_size)
    resident = run(name="resident", steps=7)
    assert "computed ahead" not in caplog.text

    ahead = run([lambda done: uses.append(0)], name="ahead", steps=7, performance=STREAMED)
    assert "modulation computed ahead" in caplog.text
    assert [done for done, count in enumerate(uses[:7]) if count] == [0, 3, 6]
    run(steps=2, performance=STREAMED)
    resumed = run(steps=7, performance=STREAMED)
    tolerance = 1e-5 if gpu.device.type == "cuda" else 1e-30
    for result in (ahead, resumed):
        assert kit.distance(kit.flat(result.tensors.values()), kit.flat(resident.tensors.values())) < tolerance


def test_a_layer_that_gets_another_input_than_expected_is_noticed_and_the_file_is_the_same(gpu):
    """This model does for its smaller samples what the trial, on the largest, did not show."""
    model, examples = kit.model("flux", gpu.device), kit.data("flux", 2, mixed=True)
    most_tokens = examples.largest().latent[0, 0].numel() // 4

    def other_modulation(block, args, kwargs):
        return args, kwargs | {"vec": kwargs["vec"] * (1 if kwargs["img"].shape[1] == most_tokens else 2)}

    model.model.diffusion_model.double_blocks[1].register_forward_pre_hook(other_modulation, with_kwargs=True)
    resident = kit.train(model, examples, name="resident", steps=4)
    ahead = kit.train(model, examples, steps=4, performance=STREAMED)
    assert ahead.losses == pytest.approx(resident.losses, rel=1e-5) and len(ahead.losses) == 4
    assert kit.distance(kit.flat(ahead.tensors.values()), kit.flat(resident.tensors.values())) < 1e-5


def test_teachers_are_computed_ahead_too(gpu, uses):
    examples = []
    for example in kit.data("flux").examples:
        (variant,) = example.variants
        class_text = dataclasses.replace(kit.data("flux", 3).examples[2].variants[0].texts[0], prompt="a dog")
        examples.append(dataclasses.replace(example, variants=(dataclasses.replace(variant, class_text=class_text),)))
    loss = LossSettings(preservation_weight=1)
    run = functools.partial(kit.train, kit.model("flux", gpu.device), Data(tuple(examples)), steps=4, loss=loss)
    ahead = run([lambda done: uses.append(0)], performance=STREAMED)
    assert uses[1:4] == [0, 0, 0]
    assert ahead.losses == pytest.approx(run(name="resident").losses, rel=1e-5)


def test_the_coming_steps_are_computed_again_after_the_blocks_were_measured_anew(gpu, uses, monkeypatch):
    def as_when_compiling(self, trainer, step):
        if step.number == 1:
            switch_to(trainer.model.network.executor.plan, trainer, self._probe)

    monkeypatch.setattr(CompileTuner, "on_step", as_when_compiling)
    inputs = kit.model("flux", gpu.device), kit.data("flux")
    kit.train(*inputs, [lambda done: uses.append(0)], steps=5, performance=STREAMED)
    assert uses[1] > 0 and uses[2:5] == [0, 0, 0]
