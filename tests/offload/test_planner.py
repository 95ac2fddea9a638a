"""The planner: its search, its estimates, and what happens when memory runs out."""

import dataclasses
import gc
import itertools
import re
import uuid

import comfy.model_management
import comfy.ops
import kit
import numpy as np
import pytest
import standin
import torch
import zoo
from torch.nn.attention import SDPBackend
from torch.optim.optimizer import register_optimizer_step_post_hook

from graft.adapters.settings import AdapterSettings
from graft.dataset.data import Data
from graft.host.encoding.latents import examples_from_latents
from graft.offload import executor, meter, profiler, recompute, stream
from graft.offload.costs import BlockCost, Costs, WeightCost
from graft.offload.plan import Keep, MemoryPlan
from graft.offload.planner import Planner
from graft.runtime.backends import backend_for
from graft.training import memory
from graft.training.model import TrainableModel
from graft.training.settings import PerformanceSettings
from graft.training.tuning.probe import Probe


def afresh(*inputs, **settings):
    """Another plan alone would continue the same run."""
    return kit.train(*inputs, name=uuid.uuid4().hex, **settings)


def limited(size, **more):
    return PerformanceSettings(memory_limit_gb=size / 2**30, **more)


@pytest.fixture
def plans(monkeypatch):
    followed, follow = [], executor.Executor.follow
    monkeypatch.setattr(
        executor.Executor, "follow", lambda self, plan: followed.append(plan.memory) or follow(self, plan)
    )
    return followed


def random_costs(rng, blocks):
    def block():
        held = np.cumsum([0, *rng.integers(1, [4, 4, 30])]) * 100
        return BlockCost(held, np.cumsum([0, *rng.uniform(0.1, 1, 3)])[::-1], 2 * held[-1])

    weights = {str(i): WeightCost(size := int(rng.integers(1, 3)) * 1000, size) for i in range(blocks)}
    by_name = {name: block() for name in weights}
    return weights, Costs(by_name, 500, 300, 1.5 * blocks, rng.uniform(1e-4, 6e-3), Keep.NOTHING)


def seconds_and_bytes(weights, costs, levels, streamed):
    blocks = list(costs.blocks.values())
    sizes = [weights[name].sent for name in streamed]
    resident = sum(w.resident for w in weights.values()) - sum(sizes) + min(2, len(sizes)) * max(sizes, default=0)
    held = [0, *itertools.accumulate(block.held[level] for block, level in zip(blocks, levels, strict=True))]
    peak = max(before + own for before, own in zip(held, [*(b.peak for b in blocks), costs.forward_peak], strict=True))
    backward = costs.seconds + sum(block.seconds[level] for block, level in zip(blocks, levels, strict=True))
    transfer = sum(sizes) * costs.seconds_per_byte
    return max(costs.seconds, transfer) + max(backward, transfer) + transfer / 2, costs.fixed + resident + peak


@pytest.mark.parametrize("seed", range(6))
def test_the_plan_fits_and_is_close_to_the_best_of_all_plans(seed):
    weights, costs = random_costs(np.random.default_rng(seed), 5)
    subsets = [names for count in range(6) for names in itertools.combinations(costs.blocks, count)]
    choices = itertools.product(itertools.product(Keep, repeat=5), subsets)
    everything = [seconds_and_bytes(weights, costs, *choice) for choice in choices]
    planner = Planner(weights, [costs], [1])
    least = planner.smallest().peak
    assert least == min(size for _, size in everything)
    assert planner.fastest(least - 1) is None
    for budget in np.linspace(least, 2.5 * least, 8):
        plan = planner.fastest(budget)
        seconds, size = seconds_and_bytes(weights, costs, list(plan.keep.values()), plan.streamed)
        assert size == plan.peak <= budget
        assert seconds <= 1.1 * min(time for time, size in everything if size <= budget)


def test_with_room_nothing_is_streamed_and_a_batch_runs_whole():
    weights, costs = random_costs(np.random.default_rng(0), 5)
    weights["modulation"] = WeightCost(1000, 1000, is_precomputed=True)
    plan = Planner(weights, [costs], [1, 2, 4]).fastest(1e9)
    assert (plan.streamed, set(plan.keep.values()), plan.micro_batch) == (frozenset(), {Keep.EVERYTHING}, 4)


def even_costs(transfer):
    """Ten blocks, each with a forward pass of 1 s, and with weights as large as its activations."""
    weights = {str(i): WeightCost(1000, 1000) for i in range(10)}
    blocks = dict.fromkeys(weights, BlockCost([0, 0, 0, 1000], [1, 1, 1, 0], 1000))
    return weights, Costs(blocks, 0, 0, 10, transfer / 1000, Keep.INPUTS)


@pytest.mark.parametrize(("transfer", "streamed"), [(0.2, True), (1.5, False)])
def test_weights_that_fit_are_streamed_only_if_the_forward_pass_hides_the_copies_too(transfer, streamed):
    """Both passes together would hide copies of 1.5 s a block."""
    weights, costs = even_costs(transfer)
    assert (len(Planner(weights, [costs], [1]).fastest(12_000).streamed) == 10) == streamed


def test_small_samples_recompute_less_and_keep_the_weights_on_the_device_for_all():
    weights, large = even_costs(transfer=0.8)
    small = dataclasses.replace(large.scaled(0.2), size=20, share=0.5)
    assert len(Planner(weights, [large], [1]).fastest(12_000).streamed) == 10
    plan = Planner(weights, [dataclasses.replace(large, share=0.5), small], [1]).fastest(12_000)
    assert not plan.streamed and plan.peak <= 12_000
    assert set(plan.for_size(20).keep.values()) == {Keep.EVERYTHING}
    assert min(plan.for_size(21).keep.values()) < Keep.EVERYTHING


@pytest.mark.slow
def test_each_size_of_a_run_follows_its_own_plan_within_the_limit(gpu, plans, monkeypatch, caplog):
    caplog.set_level("INFO")
    model, large = kit.sized("flux", gpu.device, 1)
    small = kit.data("flux", 1)
    examples = Data((*large.examples, *small.examples))
    roomy = afresh(model, examples, steps=4)
    limit, reruns, peaks = 0.6 * plans[-1].peak, [0], []
    run_again = recompute.Recomputation._run_again

    def counted(self):
        reruns[-1] += 1
        return run_again(self)

    def note(done):
        reruns.append(0)
        peaks.append(gpu.peak())

    monkeypatch.setattr(recompute.Recomputation, "_run_again", counted)
    tight = afresh(model, examples, [note], steps=4, performance=limited(limit))
    assert caplog.text.count("less recomputed for smaller samples") == 1
    assert min(reruns[2:4]) == 0 < max(reruns[2:4])  # the second epoch
    assert max(peaks) <= limit
    assert kit.distance(kit.flat(tight.tensors.values()), kit.flat(roomy.tensors.values())) < 1e-5


def test_as_a_last_resort_blocks_stream_through_one_buffer(gpu, plans):
    model, examples = kit.sized("flux", gpu.device)
    with kit.job(model, examples, rank=4) as job:
        planner = job.trainer.memory._planner
        limit = (planner.smallest().peak + planner.smallest(buffers=1).peak) / 2
        assert planner.smallest(buffers=1).peak < limit
        items = job.batches(0)
        kit.stir(job.trainer.model)
        _, expected = kit.gradients(job.trainer.model, items)
        job.trainer.model.context.memory_limit.cap = limit
        job.trainer.memory.replan()
        assert "nothing prefetched" in plans[-1].describe()
        assert kit.distance(kit.gradients(job.trainer.model, items)[1], expected) < 1e-5


@pytest.fixture(params=["cudaMallocAsync", *kit.slow("native")])
def allocator(request, gpu):
    """The first has no cap to start with, and the second one of 1."""
    if gpu.device.type == "standin" and request.param == "native":
        standin.gpu.fraction = 1.0
    elif gpu.device.type == "cuda" and torch.cuda.get_allocator_backend() != request.param:
        pytest.skip(f"needs PYTORCH_CUDA_ALLOC_CONF=backend:{request.param}")


@pytest.mark.parametrize(
    ("family", "batch_size", "attention"),
    [
        pytest.param("flux", 1, "fused", marks=pytest.mark.slow),
        ("flux", 2, "fused"),
        pytest.param("wan21", 1, "fused", marks=pytest.mark.slow),
        pytest.param("sdxl", 1, "fused", marks=pytest.mark.slow),
        ("flux", 1, "plain"),
        pytest.param("sdxl", 1, "plain", marks=pytest.mark.slow),
    ],
)
def test_the_peak_stays_under_the_limit_and_within_10_percent_of_the_estimate(
    family, batch_size, attention, gpu, plans, monkeypatch, caplog
):
    caplog.set_level("INFO")
    model, examples = kit.sized(family, gpu.device)
    if attention == "plain":  # as on many AMD GPUs and on Macs
        monkeypatch.setattr(standin.gpu, "fused_attention", False)
        monkeypatch.setattr(comfy.ops, "SDPA_BACKEND_PRIORITY", [SDPBackend.MATH], raising=False)

    def run(size):
        peaks = []
        watchers = [lambda done: peaks.append(gpu.peak())]
        result = afresh(model, examples, watchers, steps=2, batch_size=batch_size, performance=limited(size))
        assert not size or max(peaks) <= size
        assert "Memory ran out" not in caplog.text
        assert plans[-1].peak == pytest.approx(peaks[-1], rel=0.1), plans[-1].describe()
        return result, plans[-1]

    roomy, plan = run(0)
    assert not plan.streamed and set(plan.keep.values()) == {Keep.EVERYTHING}
    for share in (0.75, 0.55):
        tight, _ = run(share * plan.peak / plan.micro_batch)
        assert kit.distance(kit.flat(tight.tensors.values()), kit.flat(roomy.tensors.values())) < 1e-5


def test_each_level_of_keeping_takes_less_memory(gpu):
    model, examples = kit.sized("flux", gpu.device, 1)
    peaks = []
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        items = kit.batch(trainable, examples)
        for level in Keep:
            trainable.network.executor.follow_memory_plan(
                MemoryPlan(dict.fromkeys(trainable.network.blocks, level), frozenset(trainable.network.blocks))
            )
            gpu.peak()
            trainable.backward(items)
            peaks.append(gpu.peak())
    assert peaks == sorted(set(peaks))
    assert peaks[Keep.INPUTS] < 0.5 * peaks[Keep.EVERYTHING]


@pytest.mark.parametrize("swapped", [0, *kit.slow(1), 4, 100])
def test_overrides_are_followed_and_every_adapter_trains(swapped, gpu, plans):
    model, examples = kit.sized("flux", gpu.device)
    result = afresh(model, examples, performance=limited(0, blocks_to_swap=swapped, recompute="every block"))
    assert len(plans[-1].streamed & plans[-1].keep.keys()) == min(swapped, 8)
    assert set(plans[-1].keep.values()) == {Keep.INPUTS}
    assert all(tensor.abs().max() > 0 for key, tensor in result.tensors.items() if "lora_up" in key)


def test_running_out_of_memory_in_mid_run_tightens_the_plan_and_gives_the_same_weights(gpu, allocator, plans, caplog):
    caplog.set_level("INFO")
    model, examples = kit.sized("flux", gpu.device)
    calm = afresh(model, examples, steps=5)
    roomy, squatters = plans[-1], []

    def squat(done):  # as another program would
        if done in (2, 3):
            squatters.append(torch.empty(roomy.peak * 3 // 10, dtype=torch.uint8, device=gpu.device))

    troubled = afresh(model, examples, [squat], steps=5, performance=limited(1.2 * roomy.peak))
    assert "Memory ran out" in caplog.text
    assert plans[-1].peak < 0.7 * roomy.peak
    assert kit.distance(kit.flat(troubled.tensors.values()), kit.flat(calm.tensors.values())) < (
        1e-6 if gpu.device.type == "cuda" else 1e-30
    )


@pytest.mark.parametrize("size", [1e5, 4e6])
def test_if_nothing_fits_the_run_says_what_to_lower_before_it_starts(size, gpu, allocator, base):
    with pytest.raises(RuntimeError, match=r"This run has [\d.]+ MB .* Lower `resolution`.*`memory_limit_gb`"):
        afresh(*kit.sized("flux", gpu.device), performance=limited(size))
    assert not list(base.glob("output/*/*"))


def test_overrides_that_cannot_fit_are_refused(gpu, plans):
    model, examples = kit.sized("flux", gpu.device)
    afresh(model, examples, steps=1)
    with pytest.raises(ValueError, match="Set `blocks_to_swap` to -1"):
        afresh(model, examples, performance=limited(0.6 * plans[-1].peak, recompute="no block"))


def test_a_cpu_recomputes_only_under_a_limit_and_gets_the_same_file(plans, caplog):
    caplog.set_level("INFO")
    model, examples = kit.sized("flux", "cpu")
    roomy = afresh(model, examples)
    assert "no block streamed or recomputed" in caplog.text
    tight = afresh(model, examples, performance=limited(0.5 * plans[-1].peak))
    assert re.search(r"\d of 8 blocks recomputed", caplog.text)
    assert kit.same_tensors(tight.tensors, roomy.tensors)


def test_recomputation_does_not_depend_on_free_memory(gpu, monkeypatch):
    """ComfyUI's chunked attention sizes its chunks from it."""
    model, examples = kit.sized("flux", gpu.device, 1)
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        items = kit.batch(trainable, examples)
        _, kept = kit.gradients(trainable, items)
        sizes = itertools.cycle([(10**12, 10**12), (10**4, 10**4), (10**6, 10**6)])
        monkeypatch.setattr("comfy.model_management.get_free_memory", lambda *a, **k: next(sizes))
        kit.recompute(trainable, True)
        assert kit.distance(kit.gradients(trainable, items)[1], kept) < 1e-6


def test_headroom_is_left_on_the_gpu(gpu, plans, monkeypatch):
    model, examples = kit.sized("flux", gpu.device)
    afresh(model, examples, steps=1)
    free = plans[-1].peak
    monkeypatch.setattr(memory, "free_bytes", lambda device: free)
    afresh(model, examples, steps=1)
    assert plans[-1].peak <= 0.9 * free


@pytest.mark.parametrize("ending", ["success", "error in a step", "error between steps"])
def test_all_memory_is_released_even_while_the_error_is_held(ending, gpu, allocator):
    cap = gpu.runtime.get_per_process_memory_fraction(gpu.device)
    model, examples = kit.sized("flux", gpu.device)
    steps = itertools.count()

    def fail(*_):
        if next(steps) == 1 and ending != "success":
            raise OSError("unplugged")

    hook = register_optimizer_step_post_hook(fail if ending == "error in a step" else lambda *_: None)
    gc.disable()
    try:
        afresh(model, examples, [fail] * (ending == "error between steps"), performance=limited(0, blocks_to_swap=4))
    except OSError:
        assert gpu.held() <= 4096
    else:
        assert ending == "success" and gpu.held() == 0
    finally:
        gc.enable()
        hook.remove()
    assert gpu.runtime.get_per_process_memory_fraction(gpu.device) == cap


def test_waiting_for_weights_does_not_count_as_computing(gpu, monkeypatch):
    events, switch_to, clock = [], stream.Streamer._switch_to, meter.MemoryMeter.clock
    monkeypatch.setattr(stream.Streamer, "_switch_to", lambda *args: events.append("s") or switch_to(*args))
    monkeypatch.setattr(meter.MemoryMeter, "clock", lambda self: events.append("c") or clock(self))
    afresh(kit.model("flux", gpu.device), kit.data("flux"), steps=1)
    assert re.fullmatch("(s*cccc)+s*", "".join(events))  # a block's clock starts, its attention's runs, and it stops


def test_the_profiler_times_kernels_that_have_already_run(gpu, monkeypatch):
    """cuDNN builds a plan at its first call for each shape, and again in the backward pass's thread."""
    passes, backward, start = [], TrainableModel.backward, profiler._Profile.__init__
    monkeypatch.setattr(TrainableModel, "backward", lambda *args: passes.append("pass") or backward(*args))
    monkeypatch.setattr(profiler._Profile, "__init__", lambda *args: passes.append("profile") or start(*args))
    afresh(kit.model("flux", gpu.device), kit.data("flux"), steps=1)
    assert passes[:3] == ["pass", "profile", "pass"]


def test_memory_that_other_programs_hold_counts_at_the_start_and_when_it_grows(gpu, plans, monkeypatch, caplog):
    """As on Windows, where only the driver knows of them and no allocation fails."""
    caplog.set_level("INFO")
    model, examples = kit.sized("flux", gpu.device)
    calm, roomy, reserve = afresh(model, examples, steps=4), plans[-1], comfy.model_management.extra_reserved_memory()
    share, peaks = [0.8], []
    monkeypatch.setattr(
        type(backend_for(gpu.device)), "free_bytes_by_driver", lambda *_: reserve + share[0] * roomy.peak - gpu.held()
    )

    def open_a_browser(done):
        peaks.append(gpu.peak())
        if done == 2:
            share[0] = 0.5

    squeezed = afresh(model, examples, [open_a_browser], steps=4)
    assert 0.5 * roomy.peak < peaks[1] < 0.8 * roomy.peak
    assert peaks[3] < 0.5 * roomy.peak
    assert caplog.text.count("Less of the GPU's memory is free") == 1
    assert kit.distance(kit.flat(squeezed.tensors.values()), kit.flat(calm.tensors.values())) < 1e-5


@pytest.mark.gpu
def test_the_driver_sees_what_this_process_takes():
    pytest.importorskip("pynvml")
    torch.cuda.empty_cache()
    device = torch.device("cuda", 0)
    before = backend_for(device).free_bytes_by_driver(device)
    held = torch.ones(2**30, dtype=torch.uint8, device=device)
    assert before - backend_for(device).free_bytes_by_driver(device) == pytest.approx(held.nbytes, rel=0.2)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no NVIDIA driver")
def test_without_a_driver_nvml_has_no_figure():
    pytest.importorskip("pynvml")
    device = torch.device("cuda", 0)
    assert backend_for(device).free_bytes_by_driver(device) is None


def test_work_that_fits_at_the_second_try_is_not_blamed_for_the_first_tries_peak(gpu, allocator):
    model, examples = kit.sized("flux", gpu.device, 1)
    with kit.trainable(model, performance=PerformanceSettings(memory_limit_gb=0.25)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        manager = Probe(trainable, kit.batch(trainable, examples)[0], 1).plan_memory()
        tries = []

        def too_large_once():
            tries.append(None)
            if len(tries) == 1:
                torch.empty(2**29, dtype=torch.uint8, device=gpu.device)
                raise torch.OutOfMemoryError("out of memory")  # as the driver does, past Graft's own cap

        manager.retry_on_oom(too_large_once)
        assert len(tries) == 2


def test_planning_anew_remembers_that_memory_ran_out(gpu):
    model, examples = kit.sized("flux", gpu.device, 1)
    with kit.trainable(model) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        probe = Probe(trainable, kit.batch(trainable, examples)[0], 1)
        manager = probe.plan_memory()
        roomy, failures = trainable.network.executor.plan.memory.peak, [torch.OutOfMemoryError("out of memory")]

        def fails_once():
            if failures:
                raise failures.pop()

        manager.retry_on_oom(fails_once)
        manager.use_freed_memory(1000)  # as when the text encoder leaves the gpu
        assert trainable.network.executor.plan.memory.peak <= 0.85 * roomy
        manager.replan(probe.measure_again(has_optimizer_state=True))  # as after compiling
        assert trainable.network.executor.plan.memory.peak <= 0.85 * roomy


def test_a_shorter_caption_never_takes_more_memory_than_the_one_that_was_measured(gpu):
    """Its text side is small enough to keep, where the longer one's is not."""
    model, examples = kit.sized("qwen_image", gpu.device, 1)
    latents = [{"samples": examples.largest().latent}] * 3
    texts = [zoo.conditioning("qwen_image", 0, tokens=count) for count in (30, 24, 6)]
    examples, peaks = Data(tuple(examples_from_latents(latents, texts, "train"))), []
    with kit.job(model, examples, rank=4) as job:
        trainable = job.trainer.model
        trainable.network.executor.follow_memory_plan(
            Planner({}, [job.probe.costs], [1], levels=[Keep.ATTENTION]).smallest()
        )
        for item in kit.batch(trainable, examples):
            trainable.zero_grad()
            gpu.peak()
            trainable.backward([item])
            peaks.append(gpu.peak())
    assert peaks == sorted(peaks, reverse=True)


def test_an_alpha_takes_no_memory_in_16_bits(gpu):
    model, examples = kit.sized("flux", gpu.device, 1)
    peaks = []
    for alpha in (32, 8):
        with kit.trainable(model, dtype=torch.bfloat16, adapter=AdapterSettings(alpha=alpha)) as trainable:
            kit.attach(trainable, "LoRA", 32, 0)
            kit.recompute(trainable, False)
            gpu.peak()
            trainable.backward(kit.batch(trainable, examples))
            peaks.append(gpu.peak())
    assert peaks[1] < 1.005 * peaks[0]
