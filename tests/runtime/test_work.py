"""A step does no more work than it has to."""

import gc

import kit
import pytest
import torch
from cases import CASES
from torch.utils.flop_counter import FlopCounterMode

from graft.adapters.settings import AdapterSettings
from graft.offload.plan import Keep
from graft.offload.planner import Planner
from graft.training.tuning.probe import Probe

aten = torch.ops.aten


def linear_flops(work):
    unknown = {
        aten.addmm_: lambda _, a, b, **rest: 2 * a[0] * a[1] * b[1],
        torch.ops.mkldnn._linear_pointwise: lambda x, weight, *others, **rest: 2 * x[0] * x[1] * weight[0],
    }
    with FlopCounterMode(display=False, custom_mapping=unknown) as counter:
        work()
    return sum(counter.get_flop_counts()["Global"].get(op, 0) for op in (aten.mm, aten.addmm, aten.bmm, *unknown))


@pytest.mark.parametrize("algorithm", ["LoRA", "LoKr", "OFT"])
def test_linear_flops_are_within_5_percent_of_one_forward_and_one_input_gradient_pass(algorithm):
    case = CASES["flux-small"]
    examples = case.data()
    with kit.trainable(case.build(), dtype=None) as trainable:
        items = kit.batch(trainable, examples)
        forward = linear_flops(lambda: trainable.objective.loss(items))
        kit.attach(trainable, algorithm, case.rank, 0)
        step = linear_flops(lambda: trainable.backward(items))
    assert forward == pytest.approx(29.3e9, rel=0.01)
    assert step == pytest.approx(2 * forward, rel=0.05)


def test_loha_holds_one_matrix_of_the_weights_size_for_backward():
    with kit.trainable(kit.model("flux")) as trainable:
        kit.attach(trainable, "LoHa", 16, 0)
        layer, saved = next(iter(trainable.network.adapters.values())).layer, []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.shape), lambda _: None):
            layer(torch.ones(3, layer.shape[1], requires_grad=True))
        assert saved.count(layer.shape) == 1


def test_garbage_is_not_searched_for_in_a_step_but_is_again_after_a_failed_one():
    def fail(*_):
        raise OSError(gc.isenabled())

    with kit.trainable(kit.model("flux")) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        next(iter(trainable.network.blocks.values())).register_forward_hook(fail)
        with pytest.raises(OSError, match="False"):
            kit.trainer(trainable, 0).step(kit.batch(trainable, kit.data("flux", 1)))
        assert gc.isenabled()


@pytest.mark.parametrize(
    ("family", "keep", "spared"), [("flux", Keep.INPUTS, 0.15), ("qwen_image", Keep.ATTENTION, 0.25)]
)
def test_a_recomputed_block_stops_before_its_last_product(family, keep, spared):
    """In Qwen-Image the text's side comes last, so a product is spared only where that side is kept."""
    flux = CASES["flux-quick"]
    model, examples = (flux.build(), flux.data()) if family == "flux" else kit.sized(family, "cpu", 1)
    with kit.trainable(model) as trainable:
        items = kit.batch(trainable, examples)
        forward = linear_flops(lambda: trainable.objective.loss(items))
        kit.attach(trainable, "LoRA", 1, 0)
        costs = Probe(trainable, items[0], 1).costs
        kit.stir(trainable)
        kit.recompute(trainable, False)
        kept = linear_flops(lambda: trainable.backward(items))
        _, expected = kit.gradients(trainable, items)
        trainable.network.executor.follow_memory_plan(Planner({}, [costs], [1], levels=[keep]).smallest())
        assert 0 < linear_flops(lambda: trainable.backward(items)) - kept < (1 - spared) * forward
        assert torch.equal(kit.gradients(trainable, items)[1], expected)


@pytest.mark.parametrize("adapter", [AdapterSettings(), AdapterSettings(alpha=3, dropout=0.3)])
def test_in_16_bits_all_adapters_are_cast_at_once_and_get_the_same_gradients(adapter, device):
    with kit.trainable(kit.model("flux", device), dtype=torch.bfloat16, adapter=adapter) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.stir(trainable)
        items, gradients, casts = kit.batch(trainable, kit.data("flux", 1)), [], []
        shapes = [list(parameter.shape) for parameter in trainable.parameters()]
        for recomputed in (False, True):
            kit.recompute(trainable, recomputed)
            trainable.zero_grad()
            with torch.autograd.profiler.profile(record_shapes=True) as profile:
                trainable.backward(items, dropout_seed=[1])
            copies = (event for event in profile.function_events if event.name == "aten::_to_copy")
            casts.append(sum(event.input_shapes[0] in shapes for event in copies))
            gradients.append(
                {key: p.grad.clone() for key, p in trainable.named_parameters().items() if p.grad is not None}
            )
    assert casts[0] <= casts[1] - 2 * len(shapes)
    assert kit.same_tensors(*gradients)


def test_doras_gradient_in_16_bits_does_not_depend_on_recomputation():
    with kit.trainable(kit.model("flux"), dtype=torch.bfloat16) as trainable:
        kit.attach(trainable, "DoRA", 4, 0)
        kit.stir(trainable)
        items, gradients = kit.batch(trainable, kit.data("flux", 1)), []
        for recomputed in (False, True):
            kit.recompute(trainable, recomputed)
            gradients.append(kit.gradients(trainable, items)[1])
    assert torch.equal(*gradients)
