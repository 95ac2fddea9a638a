"""The kernels for AMD processors give what PyTorch's own do. They are forced on here, for any processor and size."""

import kit
import pytest
import torch
import torch.nn.functional as F

from graft.adapters import ALGORITHMS
from graft.offload.plan import Keep, MemoryPlan
from graft.runtime.backends import amd_cpu

pytestmark = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and hasattr(torch.library, "get_kernel")),
    reason="needs PyTorch's mkldnn, and `get_kernel`",
)


@pytest.fixture
def products(monkeypatch):
    """The weight of each call of the fast library."""
    calls, product = [], amd_cpu._linear
    monkeypatch.setattr(amd_cpu, "_linear", lambda *arguments: calls.append(arguments[1]) or product(*arguments))
    for name, value in {"ENABLED": True, "_MIN_MULTIPLICATIONS": 0, "_SCORES_PER_TILE": 0}.items():
        monkeypatch.setattr(amd_cpu, name, value)
    torch.manual_seed(0)
    return calls


def attended(tensors, **options):
    output = F.scaled_dot_product_attention(*tensors, **options)
    return output, *torch.autograd.grad(output.sin().sum(), tensors)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (7, 300), (257, 9), (700, 77)])
@pytest.mark.parametrize("options", [{}, {"scale": 2.0}], ids=str)
@pytest.mark.parametrize("by_token", [False, True])
def test_attention_equals_that_in_fp64_with_the_same_layout(queries, keys, options, by_token, products):
    tensors = [torch.randn(2, count, 3, 24).transpose(1, 2) for count in (queries, keys, keys)]
    tensors = [(t if by_token else t.contiguous()).requires_grad_() for t in tensors]
    with amd_cpu.AMDCPUBackend().kernel_overrides():
        ours = attended(tensors, **options)
    assert (count := len(products))
    for got, exact, stock in zip(
        ours, attended([t.double() for t in tensors], **options), attended(tensors, **options), strict=True
    ):
        torch.testing.assert_close(got, exact.float(), rtol=1e-4, atol=1e-5 * max(1, exact.abs().max().item()))
        assert got.stride() == stock.stride() or 1 in got.shape  # compiled graphs rely on it
    assert len(products) == count  # PyTorch has its own kernel back


@pytest.mark.parametrize("case", ["mask", "causal", "shared heads", "bf16"])
def test_other_attention_is_left_to_pytorch(case, products):
    dtype, shared = torch.bfloat16 if case == "bf16" else torch.float32, case == "shared heads"
    tensors = [torch.randn(1, n, 20, 8, dtype=dtype, requires_grad=True) for n in ((4, 2, 2) if shared else (4, 4, 4))]
    options = {"attn_mask": torch.randn(20, 20) if case == "mask" else None, "is_causal": case == "causal"}
    with amd_cpu.AMDCPUBackend().kernel_overrides():
        ours = attended(tensors, enable_gqa=shared, **options)
    assert all(map(torch.equal, ours, attended(tensors, enable_gqa=shared, **options)))
    assert not products


LAYOUTS = {
    "by rows": lambda *shape: torch.randn(shape),
    "by columns": lambda rows, columns: torch.randn(columns, rows).T,
    "cut out": lambda rows, columns: torch.randn(rows + 2, columns + 5)[1:-1, 2:-3],
    "cut out by columns": lambda rows, columns: torch.randn(columns + 5, rows + 2).T[1:-1, 2:-3],
    "every other": lambda rows, columns: torch.randn(rows, 2 * columns)[:, ::2],
    "one row repeated": lambda rows, columns: torch.randn(1, columns).expand(rows, columns),
    "one value repeated": lambda *shape: torch.randn(()).expand(shape),
}


@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_a_product_takes_any_layout_that_a_gradient_may_have(left, right, products):
    for rows, inner, columns in ((9, 33, 20), (2, 1, 5), (4, 6, 1)):
        x, weight = LAYOUTS[left](rows, inner), LAYOUTS[right](columns, inner)
        torch.testing.assert_close(amd_cpu.AMDCPUBackend().linear(x, weight), x @ weight.T)
    assert [weight.is_contiguous() or weight.T.is_contiguous() for weight in products] == [True] * 3


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_step_has_the_same_gradients_on_either_library_in_every_plan(algorithm, products, monkeypatch):
    with kit.trainable(kit.model("flux")) as trainable:
        kit.attach(trainable, algorithm, 16, 0)
        kit.stir(trainable)
        items, ours = kit.batch(trainable, kit.data("flux", 1)), []
        for keep in (Keep.EVERYTHING, Keep.ATTENTION, Keep.INPUTS):
            trainable.network.executor.follow_memory_plan(MemoryPlan(dict.fromkeys(trainable.network.blocks, keep)))
            ours.append(kit.gradients(trainable, items)[1])
        count = len(products)
        monkeypatch.setattr(amd_cpu, "ENABLED", False)
        expected = kit.gradients(trainable, items)[1]
    assert len(products) == count > 0
    assert max(kit.distance(gradient, expected) for gradient in ours) < 1e-4
