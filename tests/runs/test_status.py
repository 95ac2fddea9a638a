"""What a run tells the panel: what it is doing, the time left, how it stopped, and whether it has learnt."""

import comfy.model_management as management
import files
import kit
import practice_kit
import preview_kit
import pytest
import zoo
from kit import records

from graft.runs import live
from graft.runs.callbacks import previews as previews_callback
from graft.runs.callbacks import validation as validation_callback
from graft.sampling.inputs import PreviewInputs
from graft.sampling.settings import PreviewSettings
from graft.training.trainer import Trainer


def values(base, key):
    return {record["step"]: record[key] for record in records(base) if key in record}


def test_the_time_left_counts_previews_and_scores_and_each_is_named_meanwhile(monkeypatch):
    """On a clock that moves only by what each piece of work is said to take."""
    now = [0.0]
    seen = []  # at the start of each piece: what it is, what the run calls it, the time, and the run's estimate

    def taking(seconds, owner, name):
        work = getattr(owner, name)

        def timed(*arguments):
            run = live.RUNNING["my_lora"]
            seen.append((name, run.activity, now[0], run.seconds_left))
            now[0] += seconds
            return work(*arguments)

        monkeypatch.setattr(owner, name, timed)

    taking(1, Trainer, "step")
    taking(20, previews_callback, "render")
    taking(3, validation_callback, "validation_loss")
    for module in (
        "training.loop",
        "runs.callbacks.previews",
        "runs.callbacks.validation",
        "runs.callbacks.checkpointing",
    ):
        monkeypatch.setattr(f"graft.{module}.perf_counter", lambda: now[0])
    for module in ("runs.live", "runs.callbacks.timing"):
        monkeypatch.setattr(f"graft.{module}.monotonic", lambda: now[0])

    settings = PreviewSettings(prompts="a", width=16, height=16, steps=1, every=3)
    previews = PreviewInputs(settings, preview_kit.t5(), zoo.wan_vae())
    kit.train(kit.model("wan21"), kit.data("wan21"), previews=previews, steps=7, save_every=2, validation_share=0.5)

    names = {"step": "Training", "render": "Drawing previews", "validation_loss": "Scoring the validation data"}
    assert {(name, activity) for name, activity, *_ in seen} == set(names.items())
    estimates = [(seconds_left, now[0] - time) for *_, time, seconds_left in seen[3:]]  # from the second step on
    assert len(estimates) == 6 + 3 + 4
    assert all(estimate == truth for estimate, truth in estimates)


def cancel():
    management.interrupt_current_processing()


def fail():
    raise OSError("unplugged")


@pytest.mark.parametrize(("stop", "how"), [(cancel, "cancelled"), (fail, "error")])
def test_a_run_that_stops_scores_its_last_checkpoint_and_says_how_it_stopped(stop, how, base):
    flux = kit.model("flux"), kit.data("flux", 4)
    kit.train(*flux, name="three", validation_share=0.25)
    with pytest.raises((management.InterruptProcessingException, OSError)):
        kit.train(*flux, [lambda step: step == 3 and stop()], steps=9, validation_share=0.25)
    unbroken = [record["validation"] for record in records(base, "three") if "validation" in record]
    assert values(base, "validation") == {0: unbroken[0], 3: unbroken[1]}
    assert values(base, "stopped") == {3: how}


@pytest.mark.parametrize(("rate", "verdict"), [(0.5, "No checkpoint has a lower"), (0, "lowest validation loss is")])
def test_it_says_whether_any_checkpoint_beat_the_model_alone(rate, verdict, base):
    model, _, _, dataset = practice_kit.parts()
    kit.train(model, files.encode(dataset), steps=6, save_every=2, learning_rate=rate, validation_share=0.25)
    assert verdict in values(base, "note")[6]
