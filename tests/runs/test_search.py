"""A search inside a real run: its trials, its stopping, and that it is resumed and branched as any run."""

import functools
import itertools
import json
import shutil
from dataclasses import replace

import comfy.model_management as management
import kit
import pytest
import torch
from kit import records
from safetensors import safe_open
from safetensors.torch import load_file
from text_kit import TextSetup

from graft.dataset.data import Data
from graft.runs import live
from graft.runs.browsing.cleanup import free_resume_state
from graft.runs.browsing.details import details_of
from graft.runs.browsing.progress import Progress
from graft.runs.folder import RunFolder
from graft.runs.search import stopping
from graft.runs.search.judge import Judge
from graft.training.loop import Callback
from graft.training.optimizers.settings import OptimizerSettings
from graft.training.settings import SearchSettings
from graft.training.trainer import Trainer

RATE = {"steps": 24, "search": SearchSettings(budget=0.75)}
LISTS = {"steps": 42, "algorithm": "LoHa", "search": SearchSettings(algorithms="LoRA, LoKr", budget=0.9)}


@pytest.fixture(scope="module")
def flux():
    return kit.model("flux"), kit.data("flux", 6)


@pytest.fixture(autouse=True)
def frequent_scores(monkeypatch):
    monkeypatch.setattr(stopping, "_SHORTEST_INTERVAL", 4)


def with_key(base, key, name="my_lora"):
    return [record for record in records(base, name) if key in record]


def notes(base, name="my_lora"):
    return " ".join(record["note"] for record in with_key(base, "note", name))


def cancel_at(step):
    return [lambda done: management.interrupt_current_processing() if done == step else None]


def score_as(monkeypatch, losses):
    """After the trials, the held-out loss is each of these in turn, and then the last."""
    upcoming = itertools.chain(losses, itertools.repeat(losses[-1]))

    def loss(self, weights=None):
        return 1.0 if self._trainer.search.settled_at is None else next(upcoming)

    monkeypatch.setattr(Judge, "loss", loss)


class Ruin(Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, trainer, step):
        if step.number == self.step:
            trainer.optimizers.set_weights({p: torch.full_like(p, torch.nan) for p in trainer.model.parameters()})


def finish_at(step):
    """Pressed after this step's callbacks, so it ends the run at the next."""
    return [lambda done: live.RUNNING["my_lora"].pressed.add("finish") if done == step else None]


class Averages(Callback):
    def __init__(self):
        self.at = {}

    def on_step(self, trainer, step):
        with trainer.optimizers.averaged():
            self.at[step.number] = kit.flat(trainer.model.parameters())


def test_trials_see_the_same_samples_and_noise_and_none_that_is_held_out(flux, base, monkeypatch):
    seen, step = [], Trainer.step

    def watched(trainer, batch):
        seen.append((trainer.position, batch[0].sample.name, batch[0].sigma, batch[0].noise.sum().item()))
        return step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", watched)
    result = kit.train(*flux, **RATE)
    trials = len(with_key(base, "score"))
    assert trials >= 2
    assert seen[: 2 * trials] == seen[:2] * trials
    assert [position for position, *_ in seen[2 * trials :]] == list(range(2, 2 + result.steps - 2 * trials))
    assert len({name for _, name, *_ in seen}) == 4
    assert "on 2 pictures that it holds out" in notes(base)


def test_the_winner_trains_as_a_plain_run_with_its_settings(flux, base):
    """The loser leaves no trace: in the weights, the optimiser, the average, the order or the noise."""
    model, examples = flux
    examples = Data((*examples.examples, *kit.data("flux", 2, role="validation").examples))
    search = SearchSettings(others="learning_rate = 1e-3, 3e-3", budget=0.9, stop_early=False)
    searched = kit.train(model, examples, steps=40, search=search, adapter={"dropout": 0.1})
    rate = with_key(base, "winner")[0]["rate"]
    plain = kit.train(model, examples, name="plain", steps=40 - 18, learning_rate=rate, adapter={"dropout": 0.1})
    assert kit.same_tensors(searched.tensors, plain.tensors)


@pytest.mark.slow
def test_the_winners_settings_make_the_file_and_are_what_the_run_says_it_used(flux, base):
    result = kit.train(*flux, **LISTS)
    (won,) = with_key(base, "winner")
    algorithm = won["settings"]["algorithm"]
    assert {record["candidate"] for record in with_key(base, "score")} == {"LoRA", "LoKr"}
    assert all({"LoRA": "lora_", "LoKr": "lokr_"}[algorithm] in key or "alpha" in key for key in result.tensors)
    with safe_open(result.file, "pt") as file:
        assert json.loads(file.metadata()["graft_settings"])["algorithm"] == algorithm
        rate = float(file.metadata()["ss_learning_rate"])
    shown = details_of(RunFolder(base / "output/graft/my_lora"), Progress.of(records(base))).settings
    words = {setting.label: setting.value for setting in shown}
    assert (words["Algorithm"], words["Learning rate"]) == (algorithm, f"{rate:.3g} (searched)")


@pytest.mark.parametrize("case", kit.slow(RATE, LISTS))
def test_stopped_at_any_steps_it_continues_to_the_same_file(case, flux, base):
    whole = kit.train(*flux, name="whole", **case)
    settled = with_key(base, "winner", "whole")[0]["step"]
    for step in sorted({1, 2, 3, settled - 1, settled, settled + 2}):
        with pytest.raises(management.InterruptProcessingException):
            kit.train(*flux, cancel_at(step), **case)
        if step < settled:
            assert not list(base.glob("output/graft/my_lora/checkpoints/*"))  # a trial is no checkpoint
    resumed = kit.train(*flux, **case)
    assert kit.same_tensors(load_file(resumed.file), load_file(whole.file))
    assert resumed.losses == whole.losses
    assert with_key(base, "trial") == with_key(base, "trial", "whole")


def test_killed_among_adapters_of_several_kinds_it_continues_to_the_same_file(flux, base):
    """The folder is copied while the run goes on, so it is as a kill would leave it."""
    run, copy = base / "output/graft/my_lora", base / "copy"
    ignore = shutil.ignore_patterns(".*")
    copying = [lambda done: shutil.copytree(run, copy, ignore=ignore) if done == 19 else None]
    whole = kit.train(*flux, copying, save_every=5, **LISTS)
    whole.file.unlink()
    shutil.rmtree(run)
    copy.rename(run)
    done = []
    assert kit.same_tensors(kit.train(*flux, [done.append], save_every=5, **LISTS).tensors, whole.tensors)
    assert done[0] == 16


@pytest.mark.parametrize("nth", kit.slow(1, 2, 5))
def test_cancel_in_the_middle_of_a_score_loses_nothing(nth, flux, monkeypatch):
    whole = kit.train(*flux, name="whole", **RATE)
    calls, loss = itertools.count(1), Judge.loss

    def interrupted(*arguments):
        if next(calls) == nth:
            raise management.InterruptProcessingException
        return loss(*arguments)

    monkeypatch.setattr(Judge, "loss", interrupted)
    with pytest.raises(management.InterruptProcessingException):
        kit.train(*flux, **RATE)
    assert kit.same_tensors(kit.train(*flux, **RATE).tensors, whole.tensors)


def test_finish_during_the_trials_saves_the_best_so_far(flux, base):
    result = kit.train(*flux, finish_at(2), save_every=1, **RATE)
    scores = {record["trial"]: record["score"] for record in with_key(base, "score")}
    assert (result.steps, with_key(base, "winner")[0]["winner"]) == (3, min(scores, key=scores.get))
    assert kit.same_tensors(load_file(next(base.glob("output/graft/my_lora/checkpoints/*"))), result.tensors)
    assert kit.train(*flux, **RATE).file == result.file


def test_it_stops_when_the_held_out_loss_no_longer_improves_and_gives_the_best_weights(flux, base, monkeypatch):
    score_as(monkeypatch, [0.9, 0.8, 0.85, 0.86, 0.87, 0.88])
    averages = Averages()
    result = kit.train(*flux, callbacks=[averages], steps=60, search=SearchSettings())
    assert result.steps == 24
    assert torch.equal(averages.at[24], averages.at[12])
    assert "the run ends at step 24. Its adapter has the weights of step 12" in notes(base)
    assert [record["rate_factor"] for record in with_key(base, "rate_factor")] == [1, 0.5, 0.25]

    done = []
    assert kit.train(*flux, [done.append], steps=60, search=SearchSettings()).file == result.file
    assert not done


def test_it_gives_an_average_of_the_best_if_that_scores_better_still(flux, base, monkeypatch):
    score_as(monkeypatch, [0.9, 0.8, 0.85, 0.86, 0.87, 0.7, 0.75])
    averages = Averages()
    kit.train(*flux, callbacks=[averages], steps=60, search=SearchSettings())
    assert torch.allclose(averages.at[24], (averages.at[12] + averages.at[16]) / 2, atol=1e-7)
    assert "the average of steps 12 and 16" in notes(base)
    assert with_key(base, "validation")[-1]["validation"] == 0.7


def test_a_searched_run_that_blows_up_goes_back_and_ends_well(flux, base):
    result = kit.train(*flux, callbacks=[Ruin(17)], steps=28, search=SearchSettings(budget=0.7))
    assert "At step 20 the run has diverged. It goes on from the weights of step" in notes(base)
    assert kit.flat(result.tensors.values()).isfinite().all()
    assert with_key(base, "loss")[-1]["loss"] is not None


@pytest.mark.slow
def test_a_branch_takes_over_what_its_parents_search_found(flux, base):
    search = LISTS | {"search": LISTS["search"].model_copy(update={"stop_early": False}), "steps": 44}
    parent = kit.train(*flux, save_every=42, **search)
    branch = kit.train(*flux, name="branch", branch_from="my_lora:42", **search)
    assert kit.same_tensors(branch.tensors, parent.tensors)
    assert with_key(base, "trial", "branch") == with_key(base, "trial")

    free_resume_state(RunFolder(base / "output/graft/my_lora"))
    assert kit.train(*flux, **search).file == parent.file
    assert kit.train(*flux, **search | {"steps": 46}).tensors.keys() == parent.tensors.keys()
    assert len(with_key(base, "winner")) == 1


@pytest.mark.slow
def test_a_branch_can_start_a_search_and_leave_one(flux, base):
    kit.train(*flux)
    kit.train(*flux, name="searched", branch_from="my_lora:3", **RATE | {"steps": 27})
    assert with_key(base, "search_start", "searched")[0]["step"] == 3
    assert "Its parent has trained on pictures that are now held out" in notes(base, "searched")
    last = with_key(base, "loss", "searched")[-1]["step"]
    assert kit.train(*flux, name="plain", branch_from=f"searched:{last}", steps=30).steps == 30
    with pytest.raises(ValueError, match="would start from nothing"):
        kit.train(*flux, name="other", branch_from="my_lora:3", steps=200, search=SearchSettings(ranks="2, 8"))


@pytest.mark.parametrize("optimizer", kit.slow("Prodigy", "schedule-free AdamW", "SGD", "Adafactor", "Muon"))
def test_each_optimiser_can_be_searched_and_resumed(optimizer, flux, base):
    train = functools.partial(kit.train, *flux, optimizer=OptimizerSettings(optimizer=optimizer), **RATE)
    whole = train(name="whole")
    with pytest.raises(management.InterruptProcessingException):
        train(cancel_at(3))
    assert kit.same_tensors(train().tensors, whole.tensors)
    assert bool(with_key(base, "trial")) == (optimizer != "Prodigy")


@pytest.mark.parametrize(
    ("count", "settings", "message"),
    [
        (4, RATE, "needs at least 5"),
        (6, {"steps": 59, "search": SearchSettings()}, "needs 60 steps, and the run has 59"),
        (6, {"steps": 500, "search": SearchSettings(others="include = attn, nonsense")}, "nonsense"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_anything_is_written(count, settings, message, flux, base):
    with pytest.raises(ValueError, match=message):
        kit.train(flux[0], kit.data("flux", count), **settings)
    assert not list(base.glob("output/graft/*/*"))


@pytest.mark.slow
def test_with_a_text_encoder_that_stops_early_it_still_resumes_exactly():
    setup = TextSetup()
    setup.data = Data((*setup.data.examples, replace(setup.data.examples[2], role="validation")))
    text = setup.text(adapter_until=0.5, token_until=0.1)
    search = {"steps": 40, "search": SearchSettings(ranks="2, 8", budget=0.9)}
    whole = setup.train(text, name="whole", **search)
    for step in (5, 37):
        with pytest.raises(management.InterruptProcessingException):
            setup.train(text, cancel_at(step), **search)
    resumed = setup.train(text, **search)
    assert kit.same_tensors(resumed.tensors, whole.tensors)
    assert kit.same_tensors(resumed.embedding.tensors, whole.embedding.tensors)


@pytest.mark.slow
def test_finish_in_a_trial_that_has_blown_up_gives_the_one_before(flux, base):
    result = kit.train(*flux, finish_at(4), callbacks=[Ruin(4)], steps=36, search=SearchSettings(budget=0.75))
    assert with_key(base, "winner")[0]["winner"] == 1
    assert kit.flat(result.tensors.values()).isfinite().all()


def test_finish_at_a_step_that_was_just_saved_saves_the_best_weights_in_its_place(flux, base, monkeypatch):
    score_as(monkeypatch, [0.8, 0.9])
    settings = {"steps": 60, "save_every": 12, "search": SearchSettings()}
    result = kit.train(*flux, finish_at(11), **settings)
    assert "the weights of step 8" in notes(base)
    assert kit.same_tensors(load_file(next(base.glob("output/graft/my_lora/checkpoints/*"))), result.tensors)
    assert kit.train(*flux, **settings).file == result.file


@pytest.mark.slow
def test_cancel_during_the_last_score_still_ends_in_the_best_weights(flux, base, monkeypatch):
    cancels = [management.InterruptProcessingException()]

    def loss(self, weights=None):
        step = self._trainer.steps_done
        if step == 24 and cancels:
            raise cancels.pop()
        return 0.5 if step == 20 and not weights else 1 - step / 100

    monkeypatch.setattr(Judge, "loss", loss)
    with pytest.raises(management.InterruptProcessingException):
        kit.train(*flux, **RATE)
    resumed = kit.train(*flux, **RATE)
    assert "the weights of step 20" in notes(base)
    assert kit.same_tensors(resumed.tensors, kit.train(*flux, name="whole", **RATE).tensors)


@pytest.mark.slow
def test_fewer_steps_than_the_trials_have_taken_publish_no_trial(flux, base):
    with pytest.raises(management.InterruptProcessingException):
        kit.train(*flux, cancel_at(3), **RATE)
    with pytest.raises(ValueError, match="step 3 of its search, and has no checkpoint yet"):
        kit.train(*flux, **RATE | {"steps": 2})
    kit.train(*flux, **RATE | {"steps": 3})
    assert len(with_key(base, "winner")) == 1


@pytest.mark.slow
def test_a_branch_of_a_searched_run_has_a_way_back_and_trains_at_the_rate_that_it_reports(flux, base):
    last = kit.train(*flux, learning_rate=1e-5, **RATE).steps
    branch = {"branch_from": f"my_lora:{last}", "learning_rate": 1e-5, "steps": last + 6}
    ruined = kit.train(*flux, name="ruined", callbacks=[Ruin(last + 1)], **RATE | branch)
    assert kit.flat(ruined.tensors.values()).isfinite().all()

    class Rate(Callback):
        def on_step(self, trainer, step):
            assert trainer.optimizers.optimizers[0].param_groups[0]["lr"] == trainer.optimizers.learning_rate == 1e-5

    assert kit.train(*flux, name="plain", callbacks=[Rate()], **branch).steps == last + 6


def test_no_branch_is_offered_that_would_be_refused(flux, base):
    kit.train(*flux)
    with pytest.raises(management.InterruptProcessingException):
        kit.train(*flux, cancel_at(1), steps=200, search=SearchSettings(ranks="2, 8"))
    assert "This is a new run" in notes(base, "my_lora_2")
    assert not with_key(base, "restarted", "my_lora_2")


@pytest.mark.slow
def test_a_text_encoder_that_had_stopped_before_the_trials_stays_so_when_they_resume():
    setup = TextSetup()
    setup.data = Data((*setup.data.examples, replace(setup.data.examples[2], role="validation")))
    text = setup.text(adapter_until=0.05, token_until=0.05)
    setup.train(text, name="parent")
    branch = RATE | {"steps": 27, "branch_from": "parent:3"}
    whole = setup.train(text, name="whole", **branch)
    with pytest.raises(management.InterruptProcessingException):
        setup.train(text, cancel_at(4), **branch)
    assert kit.same_tensors(setup.train(text, **branch).tensors, whole.tensors)
