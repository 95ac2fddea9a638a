"""Compiled blocks give the plain path's gradients, and a step waits for the device once."""

import dataclasses
import types

import gpus
import kit
import pytest
import standin
import torch
import zoo
from torch._dynamo.backends.debugging import aot_eager

from graft.adapters import ALGORITHMS
from graft.adapters.settings import AdapterSettings
from graft.dataset.data import Data
from graft.host.encoding.latents import examples_from_latents
from graft.offload.executor import Executor
from graft.offload.plan import ExecutionPlan, Keep, MemoryPlan
from graft.runtime.backends import backend_for
from graft.runtime.backends.cpu import CPUBackend
from graft.training.settings import PerformanceSettings
from graft.training.tuning.compiling import CompileTuner


@pytest.fixture
def traced(monkeypatch):
    """The whole way through Dynamo and autograd's tracing, less Inductor's slow making of kernels."""
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda module, inputs, **_: aot_eager(module, inputs))


def check_compiled(model, examples, algorithm="LoRA", varied=False, **settings):
    with kit.trainable(model, **settings) as trainable:
        kit.attach(trainable, algorithm, 4, 0)
        kit.stir(trainable)
        items = kit.batch(trainable, examples)
        _, expected = kit.gradients(trainable, items)
        trainable.network.executor.follow(ExecutionPlan(compiled=True, dynamic_shapes=varied))
        compiler = trainable.network.executor.compiler
        for keep in (Keep.EVERYTHING, Keep.NOTHING):
            trainable.network.executor.follow_memory_plan(
                MemoryPlan(dict.fromkeys(trainable.network.blocks, keep), frozenset(trainable.network.blocks))
            )
            assert kit.distance(kit.gradients(trainable, items)[1], expected) < 1e-4
        return compiler


@pytest.mark.parametrize("family", ["wan21", *kit.slow("sd15", "sdxl", "flux2", "qwen_image", "z_image", "ltxv")])
def test_blocks_compile_whole_with_streaming_and_recomputation(family, gpu, traced):
    compiler = check_compiled(kit.model(family, gpu.device), kit.data(family, 1))
    assert not compiler.failures
    assert compiler.graphs <= len(set(compiler.kinds.values())) + 1  # the first block's input needs no gradient


def test_all_blocks_of_a_kind_share_their_graphs(traced):
    compiler = check_compiled(kit.model("wan21", num_layers=4), kit.data("wan21", 1))
    assert len(compiler.kinds) == 4 and not compiler.failures
    assert compiler.graphs == 2  # the first block's input needs no gradient


@pytest.mark.parametrize("algorithm", kit.slow(*list(ALGORITHMS)[1:]))
def test_every_algorithm_compiles(algorithm, traced):
    assert not check_compiled(kit.model("wan21"), kit.data("wan21", 1), algorithm).failures


@pytest.mark.slow
def test_an_adapter_on_part_of_a_fused_layer_compiles(traced):
    assert not check_compiled(kit.model("flux"), kit.data("flux", 1), adapter=AdapterSettings(include="to_k")).failures


def test_blocks_that_overwrite_their_inputs_compile_once_for_all_sizes(traced):
    shapes = [(8, 12), (12, 12), (8, 20), (16, 8)]
    latents = [{"samples": torch.randn(1, 16, *shape)} for shape in shapes]
    texts = [zoo.conditioning("flux", 0, tokens) for tokens in (6, 7, 9, 11)]
    model, only_last = kit.model("flux"), AdapterSettings(blocks="3")
    compiler = check_compiled(
        model, Data(tuple(examples_from_latents(latents, texts, "train"))), varied=True, adapter=only_last
    )
    assert (compiler.graphs, compiler.failures) == (3, {})


class Block(torch.nn.Module):
    def forward(self, x, y):
        return x.sin() * y


class WritesToAView(Block):
    def forward(self, x, y):
        x += y.cos()


class WritesToRows(Block):
    def forward(self, x, y):
        x[:, :2].addcmul_(y[:, :2], y[:, 1:])
        return x


class HasItsOwnForward(Block):
    def __init__(self):
        super().__init__()
        self.forward = types.MethodType(lambda self, x, y: x.cos() + y, self)


class HasAClosure(Block):
    def __init__(self):
        super().__init__()
        plain = self.forward
        self.forward = lambda x, y: 2 * plain(x, y)


@pytest.mark.parametrize("keep", [Keep.EVERYTHING, Keep.INPUTS])
@pytest.mark.parametrize("kind", [WritesToAView, WritesToRows, HasItsOwnForward, HasAClosure])
def test_a_compiled_block_does_all_that_the_plain_one_does(kind, keep, traced):
    blocks, gradients = {"first": kind(), "second": kind()}, []
    executor = Executor(blocks, {}, torch.device("cpu"))
    leaf = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    for compiled in (False, True):
        executor.follow(ExecutionPlan(MemoryPlan(dict.fromkeys(blocks, keep)), compiled=compiled))
        with executor.forward_pass():
            joint, loss = leaf.exp(), 0
            for block in blocks.values():
                output = block(joint[:, 2:], leaf[:, :3] * 3)  # at batch 2, these rows are not contiguous
                loss = loss + joint.square().sum() + (0 if output is None else output.sum())
        gradients.append(torch.autograd.grad(loss, leaf)[0])
    assert executor.compiler.compiled_blocks == 2
    executor.close()
    assert kit.distance(*gradients) < 1e-6


@pytest.mark.slow
def test_a_run_with_real_kernels_equals_a_plain_one_and_resumes_exactly(device, caplog):
    caplog.set_level("INFO")
    inputs = kit.model("wan21", device), kit.data("wan21", 4, mixed=True)
    plain, compiled = kit.train(*inputs, name="plain", steps=4), PerformanceSettings(compile="always")
    whole = kit.train(*inputs, name="whole", steps=4, performance=compiled)
    assert "2 blocks compiled" in caplog.text
    assert whole.losses == pytest.approx(plain.losses, rel=1e-4)
    if device.type == "cpu":
        kit.train(*inputs, steps=2, performance=compiled)
        assert kit.same_tensors(kit.train(*inputs, steps=4, performance=compiled).tensors, whole.tensors)


def test_a_long_run_compiles_by_itself_and_a_short_or_compilerless_one_does_not(monkeypatch):
    compiled = []
    monkeypatch.setattr(CompileTuner, "_compile", lambda self: compiled.append(self._trainer.steps_done > 0))

    def stop(done):
        if done == 5:
            raise OSError

    def compiles(steps, present):
        monkeypatch.setattr(CPUBackend, "can_compile", lambda self: present)
        with pytest.raises(OSError):
            kit.train(kit.model("flux"), kit.data("flux"), [stop], steps=steps, name=f"{steps} {present}")
        return bool(compiled and compiled.pop())

    assert [compiles(100, True), compiles(10**7, True), compiles(10**7, False)] == [False, True, False]


def slightly_off(module, flat):
    return [output * 1.002 for output in module(*flat)]


def mixes_its_batch(module, flat):
    return [output.flip(0) for output in module(*flat)]


def loses_the_gradient_of_down(module, flat):
    is_down = [isinstance(value, torch.nn.Parameter) and value.requires_grad and len(value) == 4 for value in flat]
    return module(*(value.detach() if down else value for value, down in zip(flat, is_down, strict=True)))


@pytest.mark.parametrize("fault", [None, slightly_off, *kit.slow(mixes_its_batch, loses_the_gradient_of_down)])
def test_a_compiler_that_fails_or_is_wrong_is_done_without(fault, monkeypatch, caplog):
    def broken(module, inputs, **_):
        if fault is None:
            raise OSError("no kernel")
        return lambda *flat: fault(module, flat)

    caplog.set_level("INFO")
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", broken)
    monkeypatch.setattr(CPUBackend, "can_compile", lambda self: True)
    inputs = kit.model("wan21"), kit.data("wan21")
    result = kit.train(*inputs, batch_size=2, performance=PerformanceSettings(compile="always"))
    assert ("their gradient is" if fault else "No block could be compiled") in caplog.text
    assert "Compiled." not in caplog.text and "blocks compiled" not in caplog.text
    assert kit.same_tensors(result.tensors, kit.train(*inputs, batch_size=2, name="plain").tensors)


def test_blocks_compile_on_a_pytorch_before_2_9(monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.delitem(torch._functorch.config._config, "force_non_lazy_backward_lowering", raising=False)
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda module, inputs, **_: module)
    monkeypatch.setattr(CPUBackend, "can_compile", lambda self: True)
    kit.train(kit.model("wan21"), kit.data("wan21"), steps=1, performance=PerformanceSettings(compile="always"))
    assert "Compiled." in caplog.text and "2 blocks compiled" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "matmul"), [(torch.bfloat16, "exact"), (torch.float16, "exact"), (torch.float32, "8-bit")], ids=str
)
def test_real_kernels_pass_the_check_in_fewer_bits(dtype, matmul, device, monkeypatch, caplog):
    if not backend_for(device).can_compile():
        pytest.skip("needs a compiler")
    caplog.set_level("INFO")
    monkeypatch.setattr("graft.host.device.compute_dtype", lambda *_: dtype)
    kit.as_if_8_bits_were_faster(monkeypatch)
    examples = Data(
        tuple(examples_from_latents([{"samples": torch.randn(2, 16, 16, 16)}], [zoo.conditioning("flux", 0)], "train"))
    )
    performance = PerformanceSettings(compile="always", matmul=matmul)
    kit.train(kit.model("flux", device), examples, steps=1, batch_size=2, performance=performance)
    assert "4 blocks compiled" in caplog.text


def test_a_run_that_continues_keeps_its_choice_not_to_compile(monkeypatch):
    compiled, inputs = [], (kit.model("flux"), kit.data("flux"))
    monkeypatch.setattr(CPUBackend, "can_compile", lambda self: True)
    monkeypatch.setattr(CompileTuner, "_compile", lambda self: compiled.append(self._trainer.steps_done > 0))
    kit.train(*inputs, steps=4)
    monkeypatch.setattr(CompileTuner, "_compiling_pays", lambda *_: True)  # as if steps were slower today
    assert kit.train(*inputs, steps=9).run == "my_lora"
    assert not compiled
    kit.train(*inputs, steps=10, performance=PerformanceSettings(compile="always"))
    assert compiled == [True]


def test_there_is_no_backward_pass_below_the_first_adapted_block():
    with kit.trainable(kit.model("flux"), adapter=AdapterSettings(blocks="3")) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        needs = []
        for block in trainable.network.blocks.values():
            block.register_forward_hook(
                lambda _, __, out: needs.append((out if torch.is_tensor(out) else out[0]).requires_grad)
            )
        trainable.backward(kit.batch(trainable, kit.data("flux", 1)))
    assert needs == [False, False, False, True]


@pytest.mark.skipif(not standin.POSSIBLE, reason="counts on the stand-in")
@pytest.mark.parametrize("family", ["flux", "sd15"])
def test_the_host_waits_for_the_device_once_a_step_however_many_passes_it_has(family):
    with gpus.KINDS["standin"]() as gpu, kit.trainable(kit.model(family, gpu.device)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        trainable.network.executor.follow_memory_plan(
            MemoryPlan(dict.fromkeys(trainable.network.blocks, Keep.INPUTS), frozenset(trainable.network.blocks))
        )
        items, trainer = kit.batch(trainable, kit.data(family, 2)), kit.trainer(trainable, 1e-3)
        trainer.step(items)
        standin.gpu.waits = 0
        trainer.step(items)
        assert standin.gpu.waits == 1


def test_that_wait_comes_after_adamw_is_queued_and_a_bad_step_still_changes_nothing(device, monkeypatch):
    with kit.trainable(kit.model("flux", device)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        (good,), trainer = kit.batch(trainable, kit.data("flux", 1)), kit.trainer(trainable, 1e-3)
        events, read = [], torch.Tensor.tolist
        trainer.optimizers.optimizers[0].register_step_post_hook(lambda *_: events.append("queued"))
        monkeypatch.setattr(torch.Tensor, "tolist", lambda self: events.append("read") or read(self))
        assert trainer.step([good]) > 0
        before = trainer.state_dict()
        assert trainer.step([dataclasses.replace(good, weight=torch.inf)]) is None
        after = trainer.state_dict()
    assert events == ["queued", "read"] * 2
    for state in (before, after):
        state["optimizers"] = state["optimizers"][0]["state"]
    for key in ("parameters", "optimizers", "averages"):
        torch.testing.assert_close(after[key], before[key], rtol=0, atol=0)
