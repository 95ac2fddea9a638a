"""A run records each training picture's loss, however it is stopped and continued."""

import shutil
from dataclasses import replace

import kit
import numpy as np
import practice_kit
import pytest
import torch
import zoo
from comfy.model_management import InterruptProcessingException

from graft.dataset.data import Data, Sample
from graft.dataset.losses.history import History
from graft.host.encoding.latents import examples_from_latents
from graft.runs.folder import RunFolder
from graft.training.objective import NoisedSample
from graft.training.sample_errors import sample_error
from graft.training.settings import LossSettings
from graft.training.validation import picture_of


@pytest.fixture(scope="module")
def flux():
    return kit.model("flux"), kit.data("flux", 3)


def loss_file(base, name="my_lora"):
    return RunFolder(base / "output/graft" / name).picture_losses


def visits(base, name="my_lora"):
    return History.read(loss_file(base, name)).visits


def test_the_visits_of_a_step_add_up_to_its_loss(flux, base):
    model, data = flux
    result = kit.train(model, data, steps=2, batch_size=3)
    history = History.read(loss_file(base))
    assert history.visits["loss"].reshape(2, 3).mean(1) == pytest.approx(result.losses, rel=1e-5)
    seen = {history.pictures[position].content for position in history.visits["picture"][:3]}
    assert seen == set(map(picture_of, data.examples))


def test_regularisation_is_left_out_although_its_names_are_the_same(flux, base):
    model, data = flux
    latents = [{"samples": zoo.latent("flux", 9)}]
    regularisation = Data(tuple(examples_from_latents(latents, [zoo.conditioning("flux", 9)], "regularisation")))
    assert regularisation.examples[0].name == data.examples[0].name
    kit.train(model, Data.join([data, regularisation]), steps=3)
    assert sorted(visits(base)["picture"]) == [0, 1, 2]


def test_teachers_and_dropped_captions_are_left_out(base):
    data = practice_kit.toadstools(0, 4, trigger="toadstool", class_words="tree", caption_dropout=0.5)
    loss = LossSettings(preservation_weight=1)
    with kit.job(practice_kit.parts()[0], data, batch_size=4, loss=loss) as job:
        batch = job.batches(0) + job.batches(1)
    captioned = [item.sigma for item in batch if item.sample.prompt and not item.teachers]
    assert 0 < len(captioned) < 8

    kit.train(practice_kit.parts()[0], data, steps=2, batch_size=4, loss=loss)
    assert sorted(visits(base)["sigma"]) == pytest.approx(sorted(captioned))


def test_a_probe_leaves_the_errors_of_the_last_step(flux):
    with kit.job(*flux) as job:
        job.trainer.step(job.batches(0))
        job.trainer.model.backward(job.batches(1))
        assert [error.sigma for error in job.trainer.model.errors] == [item.sigma for item in job.batches(0)]


def test_only_the_error_inside_a_mask_counts():
    sample = Sample("a", torch.zeros(1, 2, 4, 4), (None, {}))
    mask = torch.zeros(4, 4)
    mask[0] = 1
    output = torch.full((2, 4, 4), 100.0)
    output[:, 0] = torch.tensor([[1.0], [-3.0]])
    item = NoisedSample(replace(sample, mask=mask), sample.latent, sigma=0.5, weight=1)
    values = sample_error(item, output, torch.zeros(2, 4, 4)).values
    assert values.tolist() == [5] + [1] * 8 + [-3] * 8


def test_cancel_a_kill_and_a_deleted_folder_lose_no_visit(flux, base):
    kit.train(*flux, name="whole", steps=6, save_every=2)

    def cancel(step):
        if step == 3:
            raise InterruptProcessingException

    with pytest.raises(InterruptProcessingException):
        kit.train(*flux, [cancel], steps=6, save_every=2)
    assert visits(base)["step"].tolist() == [1, 2, 3]

    folder = RunFolder(base / "output/graft/my_lora")
    folder.state(3).unlink()  # as after a kill between the losses and their checkpoint
    folder.checkpoint(3).unlink()

    def delete(step):
        if step == 5:
            shutil.rmtree(folder.path, ignore_errors=True)

    kit.train(*flux, [delete], steps=6, save_every=2)
    assert np.array_equal(visits(base), visits(base, "whole"))


@pytest.mark.slow
def test_a_stranger_is_named_once_and_not_in_the_report(base):
    latents = torch.cat([zoo.latent("flux", number) for number in range(12)])
    latents[5] += 4
    data = Data(tuple(examples_from_latents([{"samples": latents}], [zoo.conditioning("flux", 0)], "train")))
    for _ in range(2):
        kit.train(kit.model("flux"), data, steps=10, batch_size=12)
    (note,) = (record["note"] for record in kit.records(base) if "Unusual loss" in record.get("note", ""))
    assert note.startswith("Unusual loss: Latent 6")
    assert "Latent 6" not in (base / "output/graft/my_lora/report.html").read_text("utf-8")
