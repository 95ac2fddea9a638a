"""The executor must see every call of a block, by whichever method a model makes it."""

import kit
import pytest
import zoo
from torch import nn

from graft.offload.blocks import entry_points
from graft.offload.recompute import Recomputation


def test_a_method_that_another_calls_is_no_entry_point():
    class Block(nn.Module):
        def forward(self, x):
            return self.forward_inner(x)

        def forward_inner(self, x):
            return x

        def forward_prefix(self, x):
            return self.attention.forward_prefix(x)

    assert entry_points(Block()) == ["forward", "forward_prefix"]


@pytest.mark.parametrize("family", kit.slow(*zoo.FAMILIES))
def test_every_block_that_gets_a_gradient_can_be_recomputed(family):
    recomputed = set()

    def recompute(name, *arguments):
        recomputed.add(name)
        return Recomputation(*arguments)

    with kit.trainable(kit.model(family)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        kit.recompute(trainable, True)
        with trainable.network.executor.recomputing_with(recompute):
            kit.gradients(trainable, kit.batch(trainable, kit.data(family, 1)))
        trained = [part.path for part, adapter in trainable.network.adapters.items() if adapter.up.grad is not None]
    assert trained
    assert not [path for path in trained if not any(path.startswith(f"{block}.") for block in recomputed)]
