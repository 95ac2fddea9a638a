"""Layers named as other trainers' manuals and files write them."""

import kit
import pytest

from graft.adapters.settings import AdapterSettings


def chosen(**settings):
    with kit.trainable(kit.model("flux"), adapter=AdapterSettings(**settings)) as trainable:
        kit.attach(trainable, "LoRA", 4, 0)
        return [str(part) for part, _ in trainable.network.adapters.items()]


@pytest.mark.parametrize(
    "name", ["transformer.single_transformer_blocks.1.proj_out", "diffusion_model.single_blocks.1.linear2"]
)
def test_a_name_may_begin_with_the_networks(name):
    assert chosen(include=name) == ["single_blocks.1.linear2"]


def test_a_name_may_end_in_a_dot():
    left = chosen(exclude="transformer.single_transformer_blocks.")
    assert left == [name for name in chosen() if name.startswith("double_blocks")]
