"""Whatever the format and the plan, the gradients are those of the resident run."""

import formats
import gpus
import kit
import pytest
import standin
import torch

from graft.adapters import ALGORITHMS
from graft.offload import stream
from graft.offload.plan import Keep, MemoryPlan
from graft.training.settings import PerformanceSettings


def plans(trainable):
    blocks = list(trainable.network.blocks)
    mixed = {name: Keep(index % len(Keep)) for index, name in enumerate(blocks)}
    amounts = [], blocks[1:2], blocks[::2], blocks
    for index, keep in enumerate([*(dict.fromkeys(blocks, level) for level in Keep), mixed]):
        for streamed in amounts if index in (1, 3) else [amounts[3 - index % 3]]:
            yield MemoryPlan(keep, frozenset(streamed))


def check_every_plan(model, examples, algorithm="LoRA", **performance):
    with kit.trainable(model, performance=PerformanceSettings(**performance)) as trainable:
        kit.attach(trainable, algorithm, 4, 0)
        kit.stir(trainable)
        items = kit.batch(trainable, examples)
        trainable.network.executor.follow_memory_plan(MemoryPlan())
        _, resident = kit.gradients(trainable, items)
        for plan in plans(trainable):
            trainable.network.executor.follow_memory_plan(plan)
            assert kit.distance(kit.gradients(trainable, items)[1], resident) < 1e-5, plan
    return resident


def gradient_of(model, examples):
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        return kit.gradients(trainable, kit.batch(trainable, examples))[1]


@pytest.mark.parametrize("name", kit.slow_but(["scaled fp8", "GGUF"], formats.NAMES))
def test_every_format_gives_the_gradients_of_its_dense_values_in_every_plan(name, gpu):
    model, dense = formats.load(name, gpu.device)
    examples = formats.data()
    gradient = check_every_plan(model, examples)
    if name != "nvfp4":  # its input scale comes before the adapter too; the next test covers it
        assert kit.distance(gradient, gradient_of(dense, examples)) < 1e-4


@pytest.mark.parametrize("algorithm", ["LoRA", *kit.slow("LoKr")])
@pytest.mark.parametrize("name", formats.NAMES)
def test_a_quantised_weight_keeps_its_output_and_its_size_on_the_device_under_an_upstream_adapter(name, algorithm, gpu):
    model, dense = formats.load(name, gpu.device)
    sample = formats.data().largest()
    noisy = torch.randn(sample.latent.shape)
    if name != "nvfp4":
        upstream = kit.adapter_file(dense, algorithm)
        model, dense = kit.apply_adapter(model, upstream), kit.apply_adapter(dense, upstream)
    dense.load_device = torch.device("cpu")
    expected = kit.stock_denoised(dense, sample, noisy, 0.6)
    with kit.trainable(model) as trainable:
        streamed = kit.graft_denoised(trainable, sample, noisy, 0.6)
        trainable.network.executor.follow_memory_plan(MemoryPlan())
        assert torch.equal(kit.graft_denoised(trainable, sample, noisy, 0.6), streamed)
        assert gpu.held() < dense.model_size() * (0.6 if name.endswith("16") else 0.45)
    merged_in_16_bits = algorithm == "LoKr" and name.endswith("16")  # as ComfyUI merges it
    assert kit.distance(streamed, expected) < (2e-2 if merged_in_16_bits else 1e-4)


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoHa", "DoRA"], ALGORITHMS))
def test_every_algorithm_gives_the_same_gradients_in_every_plan(algorithm, gpu):
    check_every_plan(formats.load("scaled fp8", gpu.device)[0], formats.data(), algorithm)


@kit.every_family_with_four_quick
def test_any_architecture_streams_over_several_micro_batches(family, gpu):
    examples = kit.data(family, 2, mixed=True)
    with kit.trainable(kit.model(family, gpu.device)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        assert trainable.network.executor.streamer.sizes.keys() == trainable.network.blocks.keys()
        keep = {name: Keep(index % 3) for index, name in enumerate(trainable.network.blocks)}
        trainable.network.executor.follow_memory_plan(MemoryPlan(keep, frozenset(trainable.network.blocks)))
        _, streamed = kit.gradients(trainable, kit.batch(trainable, examples))
    assert kit.distance(streamed, gradient_of(kit.model(family), examples)) < 1e-4


def test_a_16_bit_model_is_held_in_8_bits_on_request(gpu):
    model, dense = formats.load("bf16", gpu.device)
    gradient = check_every_plan(model, formats.data(), weights="8-bit")
    assert 0 < kit.distance(gradient, gradient_of(dense, formats.data())) < 0.05
    with kit.trainable(model, performance=PerformanceSettings(weights="8-bit")) as trainable:
        trainable.network.executor.follow_memory_plan(MemoryPlan())
        assert gpu.held() < 0.6 * model.model_size()


@pytest.mark.parametrize("family", ["flux", "sdxl"])
def test_each_block_is_sent_ahead_of_its_use_once_a_pass_and_never_comes_back(family, gpu, monkeypatch):
    monkeypatch.setattr(stream, "CHUNK", 8192)  # many chunks to a block, so that each pinned one is reused
    sent, late, send, switch_to = [], [], stream.Streamer._send, stream.Streamer._switch_to

    def switching(self, block):
        late.extend({block} - {buffer.block for buffer in self._buffers})
        switch_to(self, block)

    monkeypatch.setattr(stream.Streamer, "_send", lambda self, *args: sent.append(args[0]) or send(self, *args))
    monkeypatch.setattr(stream.Streamer, "_switch_to", switching)
    with kit.trainable(kit.model(family, gpu.device)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        trainable.network.executor.follow_memory_plan(
            MemoryPlan(dict.fromkeys(trainable.network.blocks, Keep.INPUTS), frozenset(trainable.network.blocks))
        )
        items = kit.batch(trainable, kit.data(family, 1))
        for passes, work in [
            (2, lambda: trainable.backward(items)),
            (1, torch.no_grad()(lambda: trainable.objective.loss(items))),
        ]:
            for _ in range(2):
                work()
            sent.clear(), late.clear()
            with gpus.Downloads() as downloads:
                work()
            assert not late
            assert 0 < len(sent) <= passes * len(trainable.network.blocks) + 1
            assert sum(shape.numel() for _, shape in downloads.tensors) < 16  # noise levels
    if gpu.device.type == "standin":
        assert standin.gpu.pinned == stream.CHUNKS * 8192
        assert standin.gpu.copied_in_on_side_streams > 0.9 * standin.gpu.copied_in


def test_kept_attention_is_not_computed_again(gpu):
    def attentions(level):
        trainable.network.executor.follow_memory_plan(MemoryPlan(dict.fromkeys(trainable.network.blocks, level)))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            trainable.backward(items)
        return sum(event.name == "aten::scaled_dot_product_attention" for event in profile.events())

    with kit.trainable(kit.model("flux", gpu.device)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        items = kit.batch(trainable, kit.data("flux", 1))
        assert attentions(Keep.INPUTS) == 2 * attentions(Keep.ATTENTION) == 2 * attentions(Keep.EVERYTHING) > 0
