"""A run whose loss stays finite, but whose weights have gone bad."""

import comfy.model_management as management
import kit
import pytest
import torch
from kit import records
from safetensors.torch import load_file

from graft.runs.callbacks.divergence import DivergenceCheck
from graft.training.divergence import Diverged
from graft.training.loop import Callback


@pytest.fixture(scope="module")
def flux():
    return kit.model("flux"), kit.data("flux", 5)


class Spoil(Callback):
    """Sets the weights far off after one step, and back after another."""

    def __init__(self, first, last=None):
        self.first, self.last = first, last

    @torch.no_grad()
    def on_step(self, trainer, step):
        parameters = trainer.model.parameters()
        if step.number == self.first:
            self.good = {parameter: parameter.clone() for parameter in parameters}
            trainer.optimizers.set_weights({p: torch.full_like(p, 0.5) for p in parameters})
        if step.number == self.last:
            trainer.optimizers.set_weights(self.good)


def saved_steps(base):
    return [int(path.stem[-6:]) for path in sorted(base.glob("output/graft/my_lora/checkpoints/*"))]


@pytest.mark.parametrize(
    ("save_every", "good", "stops_at"), [(15, 30, 65), pytest.param(0, 25, 70, marks=pytest.mark.slow)]
)
def test_it_stops_says_so_and_keeps_the_last_good_state(save_every, good, stops_at, flux, base):
    settings = {"steps": 70, "adapter": {"layers": "everything"}}
    with pytest.raises(Diverged, match=f"diverged: by step {stops_at},.* Step {good}, its last good state, is kept"):
        kit.train(*flux, callbacks=[Spoil(33)], save_every=save_every, keep_checkpoints=1, **settings)
    assert saved_steps(base) == [good]
    assert not list(base.glob("output/loras/*"))
    assert "diverged" in records(base)[-1]["error"]
    kept = load_file(next(base.glob("output/graft/my_lora/checkpoints/*")))
    assert kit.same_tensors(kept, kit.train(*flux, name="good", **settings | {"steps": good}).tensors)


def test_a_spike_that_passes_only_delays_a_checkpoint(flux, base):
    result = kit.train(*flux, callbacks=[Spoil(28, 40)], steps=55, save_every=30, adapter={"layers": "everything"})
    assert (result.steps, saved_steps(base)) == (55, [50, 55])


def test_cancel_after_it_has_gone_bad_keeps_the_good_state_and_not_the_bad(flux, base):
    cancel = [lambda done: management.interrupt_current_processing() if done == 47 else None]
    settings = {"steps": 70, "save_every": 45, "keep_checkpoints": 1, "adapter": {"layers": "everything"}}
    with pytest.raises(management.InterruptProcessingException):
        kit.train(*flux, cancel, callbacks=[Spoil(33)], **settings)
    assert saved_steps(base) == [25]


def test_running_again_does_not_publish_what_was_refused(flux, base, monkeypatch):
    """It ends a little worse than the model alone, which only its earlier gain shows to be divergence."""
    monkeypatch.setattr(DivergenceCheck, "_loss_of_model_alone", 1.0)
    monkeypatch.setattr(DivergenceCheck, "_loss", lambda self: 0.6 if self.run.job.trainer.steps_done < 30 else 1.15)
    for _ in range(2):
        with pytest.raises(Diverged, match="Step 25, its last good state"):
            kit.train(*flux, steps=30)
    assert not any("Run again" in record.get("note", "") for record in records(base))
