"""8-bit products: their error, their memory, and how a run chooses and keeps them."""

import functools
import shutil
import time

import comfy_kitchen
import formats
import kit
import pytest
import torch
import zoo
from torch._dynamo.backends.debugging import aot_eager

from graft.adapters import ALGORITHMS
from graft.dataset.data import Data
from graft.host import folders
from graft.host.encoding.latents import examples_from_latents
from graft.host.int8 import KitchenInt8
from graft.offload.plan import ExecutionPlan, Keep, MemoryPlan
from graft.runtime.formats import DenseWeight
from graft.runtime.formats.int8_matmul import Int8MatmulWeight
from graft.runtime.layers import FrozenLinear
from graft.storage import unpack
from graft.training.settings import PerformanceSettings
from graft.training.tuning import eight_bit

EXACT = PerformanceSettings(matmul="exact")


def examples():
    latent = torch.randn(1, 16, 16, 16, generator=torch.Generator().manual_seed(0))
    return Data(tuple(examples_from_latents([{"samples": latent}], [zoo.conditioning("flux", 0)], "train")))


def image_layers(trainable):
    adapted = (part.path for part in trainable.network.adapters)
    return frozenset(path for path in adapted if "txt" not in path)


@pytest.fixture
def faster(monkeypatch, caplog):
    caplog.set_level("INFO")
    kit.as_if_8_bits_were_faster(monkeypatch)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("inputs", "outputs"), [(512, 384), (384, 512), (80, 48)])
def test_both_products_are_close_to_fp64_with_outlier_channels_uneven_rows_and_a_faint_gradient(
    inputs, outputs, dtype, device
):
    torch.manual_seed(0)
    weight = (torch.randn(outputs, inputs) * torch.rand(outputs, 1).add(0.2) / inputs**0.5).to(dtype)
    bias, x, gradient = torch.randn(outputs) / 10, torch.randn(64, inputs), torch.randn(64, outputs) / 300
    x[:, 3] *= 100
    rounded = Int8MatmulWeight(DenseWeight(weight), KitchenInt8(), device, dtype)
    rounded.keep_on(device)
    layer = FrozenLinear(rounded, bias.to(device, dtype))
    y = layer(leaf := x.to(device, dtype).requires_grad_())
    assert 0 < kit.distance(y, x.double() @ weight.double().T + bias) < 0.015
    (grad_x,) = torch.autograd.grad(y, leaf, gradient.to(device, dtype))
    assert kit.distance(grad_x, gradient.double() @ weight.double()) < 0.02
    assert torch.autograd.grad(layer(leaf[:0]).sum(), leaf)[0].count_nonzero() == 0  # as for an idle expert


@pytest.mark.parametrize("name", ["scaled fp8", "rotated int8", *kit.slow("bf16", "GGUF", "nvfp4")])
def test_every_format_has_one_gradient_in_every_plan_with_a_cosine_above_0_999_and_never_grows(name, gpu):
    model, _ = formats.load(name, gpu.device)
    KitchenInt8().quantise(torch.ones(16, 256, device=gpu.device), 256)  # comfy-kitchen keeps its rotation for good
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        executor, blocks = trainable.network.executor, trainable.network.blocks
        items = kit.batch(trainable, formats.data())
        executor.follow(ExecutionPlan())
        _, exact = kit.gradients(trainable, items)
        held_exact = gpu.held()

        executor.follow(ExecutionPlan(eight_bit=image_layers(trainable)))
        assert gpu.held() < held_exact * (0.85 if name == "bf16" else 1.01)
        _, resident = kit.gradients(trainable, items)
        assert 0.999 < torch.cosine_similarity(resident, exact, 0) < 1 - 1e-7
        for keep in Keep:
            executor.follow_memory_plan(MemoryPlan(dict.fromkeys(blocks, keep), frozenset(blocks)))
            assert kit.distance(kit.gradients(trainable, items)[1], resident) < 1e-5

        executor.follow(ExecutionPlan())
        assert kit.distance(kit.gradients(trainable, items)[1], exact) < 1e-6


def test_a_rotated_int8_file_is_multiplied_as_it_is_and_as_comfyui_multiplies_it(device, monkeypatch):
    model, _ = formats.load("rotated int8", device)
    monkeypatch.delattr(KitchenInt8, "quantise")
    path = "single_blocks.0.linear1"
    stored = model.model.diffusion_model.get_submodule(path).weight
    x = torch.randn(40, stored.shape[1], device=device)
    with kit.trainable(model) as trainable:
        trainable.network.executor.follow(ExecutionPlan(eight_bit=frozenset([path])))
        y = trainable.network.layers[path].weight.matmul(x, None)
    with torch.inference_mode():
        expected = torch.nn.functional.linear(x, stored.to(device))
    assert torch.equal(y, expected)


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoRA", "DoRA", "OFT"], ALGORITHMS))
def test_every_algorithm_trains_in_8_bits_by_default_and_the_panel_says_so(algorithm, faster, base):
    inputs = kit.model("flux"), examples()
    rounded = kit.train(*inputs, algorithm=algorithm)
    exact = kit.train(*inputs, algorithm=algorithm, name="exact", performance=EXACT)
    assert rounded.losses != exact.losses and rounded.losses == pytest.approx(exact.losses, rel=0.01)
    shown = " ".join(record.get("note", "") + record.get("summary", "") for record in kit.records(base))
    assert "12 layers multiply in 8 bits. The gradient's cosine to the exact one is 0.99" in shown
    assert "12 layers in 8-bit arithmetic" in shown


def test_8_bit_blocks_compile_whole_and_keep_their_gradient(monkeypatch):
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda module, inputs, **_: aot_eager(module, inputs))
    with kit.trainable(kit.model("wan21")) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        items, executor = kit.batch(trainable, kit.data("wan21", 1)), trainable.network.executor
        gradients = []
        for compiled in (False, True):
            executor.follow(ExecutionPlan(eight_bit=image_layers(trainable), compiled=compiled))
            gradients.append(kit.gradients(trainable, items)[1])
        assert executor.compiler.compiled_blocks == 2
        assert kit.distance(*gradients) < 1e-4


def test_the_layer_that_spoils_the_gradient_stays_exact(faster, base, caplog):
    model = kit.model("flux")
    first, _, second = model.model.diffusion_model.double_blocks[1].img_mlp
    with torch.inference_mode():  # a channel that is thousands of times the rest, and that the next layer ignores
        first.bias[0] = 3000
        second.weight[:, 0] = 0
    kit.train(model, examples(), steps=1)
    (state,) = base.glob("output/graft/my_lora/resume/*")
    chosen = unpack(state.read_bytes(), 1)["eight_bit"]
    assert len(chosen) == 11 and "double_blocks.1.img_mlp.2" not in chosen
    assert "1 more would spoil that" in caplog.text

    kit.train(model, examples(), steps=1, name="forced", performance=PerformanceSettings(matmul="8-bit"))
    assert "12 layers in 8-bit arithmetic" in caplog.text


@pytest.mark.parametrize("fault", ["wrong", "missing", "no room"])
def test_a_kernel_that_is_wrong_or_fails_leaves_the_run_exact(fault, faster, monkeypatch, caplog):
    stock = comfy_kitchen.int8_linear

    def faulty(*args, **kwargs):
        if fault != "wrong":
            raise NotImplementedError("no kernel") if fault == "missing" else torch.OutOfMemoryError("out of memory")
        return stock(*args, **kwargs).flip(1)

    monkeypatch.setattr(comfy_kitchen, "int8_linear", faulty)
    inputs = kit.model("flux"), examples()
    result = kit.train(*inputs)
    assert "Every layer stays exact" in caplog.text
    assert kit.same_tensors(result.tensors, kit.train(*inputs, name="exact", performance=EXACT).tensors)


def test_a_timing_is_taken_once_for_each_kind_of_layer_and_a_seed_then_fixes_the_file(faster, monkeypatch):
    inputs, timed = (kit.model("flux"), examples()), []
    monkeypatch.setattr(eight_bit, "time_against_exact", lambda model, layer, _: timed.append(layer.shape) or 0.79)
    first = kit.train(*inputs)
    assert len(timed) == len(set(timed)) == 6
    monkeypatch.setattr(eight_bit, "time_against_exact", lambda *_: 0.81)
    assert kit.same_tensors(kit.train(*inputs, name="second").tensors, first.tensors)

    for path in folders.timings().iterdir():
        path.write_bytes(b"\0")  # as after a power cut
    exact = kit.train(*inputs, name="exact", performance=EXACT)
    assert kit.same_tensors(kit.train(*inputs, name="third").tensors, exact.tensors)


def test_the_timing_runs_both_ways_and_leaves_the_layer_as_it_was(gpu):
    with kit.trainable(kit.model("flux", gpu.device)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        layer = trainable.network.layers["single_blocks.0.linear1"]
        weight = layer.weight
        assert 0 < eight_bit.time_against_exact(trainable, layer, tokens=64) < float("inf")
        assert layer.weight is weight and all(parameter.grad is None for parameter in trainable.parameters())


@pytest.mark.parametrize("matmul", ["automatic", "8-bit"])
@pytest.mark.parametrize(("first", "later"), [(0.5, 2), (2, 0.5)])
def test_a_run_that_continues_keeps_its_layers_whatever_the_timings_are_now(first, later, matmul, monkeypatch):
    run = functools.partial(kit.train, kit.model("flux"), examples(), performance=PerformanceSettings(matmul=matmul))
    kit.as_if_8_bits_were_faster(monkeypatch, first)
    whole, _ = run(name="whole", steps=4), run(steps=2)
    shutil.rmtree(folders.timings())
    kit.as_if_8_bits_were_faster(monkeypatch, later)
    assert kit.same_tensors(run(steps=4).tensors, whole.tensors)


def test_a_run_that_started_exact_stays_exact_under_the_default(faster):
    run = functools.partial(kit.train, kit.model("flux"), examples())
    whole, _ = run(name="whole", steps=4, performance=EXACT), run(steps=2, performance=EXACT)
    assert kit.same_tensors(run(steps=4).tensors, whole.tensors)


def test_a_layers_output_can_be_overwritten_as_a_lora_from_load_lora_does(faster, caplog):
    model = kit.model("flux")
    model = kit.apply_adapter(model, kit.adapter_file(model, "LoRA"))
    rounded = kit.train(model, examples())
    assert "12 layers in 8-bit arithmetic" in caplog.text
    assert rounded.losses == pytest.approx(kit.train(model, examples(), name="e", performance=EXACT).losses, rel=0.01)


def test_a_finished_run_that_writes_its_lost_checkpoint_again_keeps_its_layers(faster, base):
    run = functools.partial(kit.train, kit.model("flux"), examples())
    whole, _ = run(name="whole", steps=4), run(steps=2)
    next(base.glob("output/graft/my_lora/checkpoints/*")).unlink()
    run(steps=2)
    assert kit.same_tensors(run(steps=4).tensors, whole.tensors)


def test_a_launch_that_cannot_use_the_runs_layers_does_not_lose_them(faster, monkeypatch, caplog):
    run = functools.partial(kit.train, kit.model("flux"), examples())
    run(steps=1)
    with monkeypatch.context() as broken:
        broken.delattr(KitchenInt8, "linear")
        run(steps=2)
    assert "8-bit products failed here" in caplog.text
    caplog.clear()
    run(steps=3)
    assert "12 layers in 8-bit arithmetic" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("family", zoo.FAMILIES)
def test_every_family_runs_in_8_bits_without_a_failure(family, faster, caplog):
    kit.train(
        kit.model(family), kit.data(family, 2, mixed=True), steps=2, performance=PerformanceSettings(matmul="8-bit")
    )
    assert "layers in 8-bit arithmetic" in caplog.text and "failed" not in caplog.text


def test_a_device_whose_int8_crawls_times_no_layer_and_continues_an_8_bit_run_exactly(faster, monkeypatch, caplog):
    run = functools.partial(kit.train, kit.model("flux"), examples())
    run(steps=1)
    shutil.rmtree(folders.timings())
    stock = comfy_kitchen.int8_linear
    monkeypatch.setattr(comfy_kitchen, "int8_linear", lambda *args, **kwargs: time.sleep(0.2) or stock(*args, **kwargs))
    monkeypatch.setattr(eight_bit, "_HOPELESS", 10)
    monkeypatch.delattr(eight_bit, "time_against_exact")
    caplog.clear()
    run(name="new", steps=1)
    run(steps=2)
    assert caplog.text.count("stays exact") == caplog.text.count("this device is too slow at them") == 1
    assert "8-bit arithmetic" not in caplog.text
