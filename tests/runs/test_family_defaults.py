"""A run keeps the defaults that its model's family had when it started."""

import dataclasses
import functools
import json

import kit
import pytest

from graft.dataset.data import Data
from graft.training import families


def with_negative(data):
    empty = data.examples[-1].variants[0].texts[0]
    examples = []
    for example in data.examples[:-1]:
        variant = dataclasses.replace(example.variants[0], unconditional=empty)
        examples.append(dataclasses.replace(example, variants=(variant,)))
    return Data(tuple(examples))


@pytest.mark.parametrize(
    ("family", "row"), [("minimax_h3", "MiniMaxH3"), pytest.param("krea2", "Krea2", marks=pytest.mark.slow)]
)
def test_a_run_from_the_first_release_keeps_its_loss_and_noise_levels(family, row, base, monkeypatch):
    run = functools.partial(kit.train, kit.model(family), with_negative(kit.data(family, 3)))
    with monkeypatch.context() as as_released:
        as_released.delitem(families.FAMILIES, row)
        whole = run(name="whole")
        run(steps=1)
    file = base / "output/graft/my_lora/settings.json"
    stored = json.loads(file.read_bytes())
    del stored["identity"]["family_defaults"], stored["identity"]["loss.distilled_cfg"]
    file.write_text(json.dumps(stored))

    run(steps=2)  # which writes its settings anew
    continued = run()

    assert continued.run == "my_lora"
    assert kit.same_tensors(continued.tensors, whole.tensors)
    new = run(name="new")
    assert new.losses != whole.losses
    run(name="resumed", steps=1)
    assert kit.same_tensors(run(name="resumed").tensors, new.tensors)
