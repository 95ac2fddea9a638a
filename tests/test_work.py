"""A step does no more arithmetic than it has to."""

import kit
import pytest
import torch
from cases import CASES
from torch.utils.flop_counter import FlopCounterMode

from graft.training.context import TrainingContext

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
    with TrainingContext(case.build()) as context:
        items = kit.batch(context, examples)
        forward = linear_flops(lambda: context.objective.loss(items))
        context.attach(algorithm, case.rank, 0)
        step = linear_flops(lambda: context.backward(items))
    assert forward == pytest.approx(29.3e9, rel=0.01)
    assert step == pytest.approx(2 * forward, rel=0.05)
