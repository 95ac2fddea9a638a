"""Score Checkpoints, with other nodes' scores and with a pretrained vision model."""

import json
import math
import re
import shutil

import comfy.clip_vision
import copying
import files
import numpy as np
import pytest
import skimage.data
import stored_runs
import torch
import videos
import vision_kit
import zoo
from PIL import Image, ImageFilter, ImageOps
from served import serving

from graft.dataset.options import Options
from graft.dataset.sources.images import from_images
from graft.nodes.scores import ScoreCheckpoints
from graft.nodes.widgets import as_image
from graft.runs import choosing

ALONE, EARLY, LATE = "run_model_alone", "run_step000010", "run_step000020"
FOUR = copying.pictures_of(copying.robot, range(4))
NEW = copying.pictures_of(copying.robot, range(6, 10))
STRANGERS = [files.picture(seed, (64, 64)) for seed in range(4)]


@pytest.fixture(autouse=True)
def run(base):
    return stored_runs.write(base, "run")


def batch(pictures):
    return torch.cat([as_image(picture) for picture in pictures])


def dataset(pictures):
    return from_images([as_image(picture) for picture in pictures], [], Options())


def score(samples, against=None, **inputs):
    """`samples` has each label's pictures. Returns the winner, and the first run's verdict."""
    if against is not None:
        inputs = {"clip_vision": [vision_kit.dinov2()], "dataset": [against]} | inputs
    output = ScoreCheckpoints.execute([batch(own) for own in samples.values()], list(samples), **inputs)
    return output[0], output.ui["scored"][0]["verdict"]


def column(verdict, key):
    return [standing[key] for standing in verdict["standings"]]


def nearest(verdict):
    return [sample["nearest"]["prompt"] for sample in verdict["standings"][-1]["samples"]]


def test_blurred_copies_are_flagged_beside_their_pictures_and_do_not_win(run):
    copies = [picture.filter(ImageFilter.GaussianBlur(0.6)) for picture in reversed(FOUR)]
    winner, verdict = score({ALONE: STRANGERS, EARLY: NEW, LATE: copies}, dataset(FOUR), scores=[0, 1, 2])
    assert winner == EARLY
    assert column(verdict, "flags") == [[], [], ["copying"]]
    assert column(verdict, "likeness")[0] < min(column(verdict, "likeness")[1:])
    assert nearest(verdict) == ["Picture 4", "Picture 3", "Picture 2", "Picture 1"]
    stored = Image.open(run / "scores" / verdict["standings"][-1]["samples"][0]["nearest"]["file"])
    assert np.abs(np.asarray(stored, float) - np.asarray(FOUR[3])).mean() < 4
    assert choosing.find_run(winner).step == 10


def test_the_highest_likeness_wins_and_a_copier_only_if_all_copy():
    assert score({EARLY: STRANGERS[:2], LATE: NEW[:2]}, dataset(FOUR))[0] == LATE
    winner, verdict = score({ALONE: STRANGERS[:1], LATE: FOUR[:1]}, dataset(FOUR))
    assert winner == LATE
    assert "every checkpoint copies" in verdict["findings"][0]


def test_a_reframed_photograph_is_a_copy():
    names = ("astronaut", "coffee", "rocket", "chelsea")
    photographs = [ImageOps.fit(Image.fromarray(getattr(skimage.data, name)()), (200, 200)) for name in names]
    reframed = [picture.crop((16, 0, 200, 184)) for picture in photographs]
    _, verdict = score({LATE: reframed}, dataset(photographs))
    assert all(sample["is_copy"] for sample in verdict["standings"][0]["samples"])
    assert nearest(verdict) == ["Picture 1", "Picture 2", "Picture 3", "Picture 4"]


def test_duplicates_in_the_dataset_do_not_hide_copies():
    twice = FOUR + [picture.point(lambda value: value * 0.99) for picture in FOUR]
    _, verdict = score({LATE: [FOUR[0].filter(ImageFilter.GaussianBlur(0.6))]}, dataset(twice))
    assert column(verdict, "flags") == [["copying"]]


def test_one_picture_cannot_show_copying_but_shows_lost_variety():
    winner, verdict = score({EARLY: NEW[:3], LATE: [FOUR[0]] * 3}, dataset(FOUR[:1]))
    assert (winner, column(verdict, "flags"), column(verdict, "nearness")) == (EARLY, [[], ["alike"]], [None, None])
    assert "Copying is not scored" in verdict["notes"][0]


def test_mirror_images_count_and_what_is_left_out_is_named(base, folder):
    for name, pictures in (("set", FOUR), ("held", NEW[:1])):
        (base / "datasets" / name).mkdir()
        for number, picture in enumerate(pictures):
            picture.save(base / "datasets" / name / f"{number}.png")
    both = files.load("held", files.load(flip=True), role="validation")
    (folder / "3.png").write_bytes(b"no longer a picture")
    _, verdict = score({LATE: [ImageOps.mirror(FOUR[2])]}, both)
    assert (nearest(verdict), column(verdict, "flags")) == (["set/2.png, mirrored"], [["copying"]])
    assert "`validation`: 1" in verdict["notes"][0]
    assert "set/3.png" in verdict["notes"][1]


def test_a_clip_is_one_sample_and_is_compared_with_the_frames_of_videos(folder):
    videos.write_frames(folder / "a.mp4", [np.asarray(FOUR[0])] * 3 + [np.asarray(FOUR[1])] * 3)
    videos.write_frames(folder / "b.mp4", [np.asarray(FOUR[2])] * 6)
    clips = {EARLY: NEW, LATE: [NEW[0]] * 6 + [FOUR[1]] * 3}
    winner, verdict = score(clips, files.load(), clips=[True], scores=[1] * 4 + [2] * 8 + [11])
    assert [len(samples) for samples in column(verdict, "samples")] == [1, 1]
    assert (winner, nearest(verdict), column(verdict, "score")) == (EARLY, ["set/a.mp4"], [1, 3])


@pytest.mark.parametrize("kind", ["clip_vision_model", "siglip_vision_model"])
def test_clip_and_siglip_give_features_too(kind):
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = {"model_type": kind, "hidden_act": "gelu", "image_size": 56, "patch_size": 14, "num_channels": 3}
    vision = comfy.clip_vision.ClipVisionModel(config | shape)
    with torch.no_grad():
        zoo.fill(vision.model, seed=0)
    _, verdict = score({LATE: FOUR[1:3]}, dataset(FOUR), clip_vision=[vision])
    assert nearest(verdict) == ["Picture 2", "Picture 3"]
    assert column(verdict, "nearness") == [pytest.approx(1, abs=0.01)]


@pytest.mark.parametrize(
    "scores", [[3, 5, 1, 2], [4.0, 1.5], [[3, 5], [1, 2]], [torch.tensor([3, 5]), np.array([1, 2])], ["4", " 1.5"]]
)
def test_scores_come_in_any_shape(scores):
    winner, verdict = score({EARLY: NEW[:2], LATE: NEW[2:]}, scores=scores)
    assert (winner, column(verdict, "score")) == (EARLY, [4, 1.5])
    assert score({EARLY: NEW[:2], LATE: NEW[2:]}, scores=scores, lower_is_better=[True])[0] == LATE


def test_a_label_may_come_several_times_and_from_several_runs(base):
    stored_runs.write(base, "run_2")
    labels = [EARLY, "run_2_step000010", EARLY, LATE]
    output = ScoreCheckpoints.execute([batch(NEW[:1])] * 4, labels, scores=[1, 4, 5, 2])
    assert output[0] == "run_2_step000010"
    assert {one["run"]: column(one["verdict"], "score") for one in output.ui["scored"]} == {"run": [3, 2], "run_2": [4]}
    assert "different numbers of samples" in output.ui["scored"][0]["verdict"]["notes"][0]


def test_the_model_alone_never_wins_and_scores_that_are_not_finite_are_named():
    samples = {ALONE: NEW[:2], EARLY: NEW[:2], LATE: NEW[:2]}
    winner, verdict = score(samples, scores=[9, 9, 1, math.nan, math.inf, None])
    assert (winner, column(verdict, "score")) == (EARLY, [9, 1, None])
    assert "no better than the model before training" in verdict["findings"][1]
    assert f"sample 2 of {EARLY}" in verdict["notes"][0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": [EARLY, LATE, LATE]}, "4 samples in 2 batches, but `labels` has 3"),
        ({"labels": [EARLY, "run_step000015"]}, "no checkpoint of run. It has run_model_alone, run_step000010"),
        ({"labels": [EARLY, "../run"]}, "belongs to no run"),
        ({"labels": [ALONE]}, "only the model alone"),
        ({"scores": [1]}, "4 pictures in 2 batches, but `scores` has 1"),
        ({"scores": ["good", "bad"]}, "the text 'good'"),
        ({"scores": [{}, {}]}, "has a dict"),
        ({"scores": [math.nan, math.nan]}, "no finite number"),
        ({"scores": []}, "nothing to score by"),
        ({"dataset": [dataset(FOUR)]}, "Connect one to `clip_vision`"),
        ({"clip_vision": [object()]}, "Connect those to `dataset`"),
        ({"images": []}, "`images` is empty"),
        ({"images": [batch(NEW), batch(NEW) * math.nan]}, "pixels that are not finite"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(changes, message, run):
    inputs = {"images": [batch(NEW[:2]), batch(NEW[2:])], "labels": [EARLY, LATE], "scores": [1, 2]}
    with pytest.raises(ValueError, match=re.escape(message)):
        ScoreCheckpoints.execute(**inputs | changes)
    assert not (run / "scores").exists()


def test_a_deleted_run_is_not_made_again(run):
    shutil.rmtree(run)
    with pytest.raises(ValueError, match="has been deleted"):
        score({LATE: NEW}, scores=[1])
    assert not run.exists()


def report_data(page):
    return json.loads(re.search(r'id="run">(.*?)</script>', page.decode())[1])


def test_training_pictures_are_in_a_report_only_on_request(run):
    with serving() as call:
        before = call("run", run="run").json()
        score({EARLY: NEW[:1], LATE: FOUR[:1]}, dataset(FOUR))
        after = call("run", run="run").json()
        assert (before["has_scores"], after["has_scores"]) == (False, True)
        assert before["revision"] != after["revision"]

        stored = {path.name for path in (run / "scores").glob("*.webp")}
        assert all(call("preview", run="run", file=name).status == 200 for name in stored)
        assert call("preview", run="run", file="samples.json").status == 404
        private = [call("report", run="run", **how).body for how in ({}, {"download": ""})]
        for page in (*private, (run / "report.html").read_bytes()):
            assert column(report_data(page)["details"]["scores"][0], "flags") == [[], ["copying"]]
            assert not [text for text in (*stored, "Picture 1") if text.encode() in page]
        embedded = report_data(call("report", run="run", download="", names="").body)["pictures"]
        assert all(len(embedded[name]) > 100 for name in stored)

        (run / "checkpoints/run_000010.safetensors").unlink()
        assert call("details", run="run").json()["scores"][0]["winner"] == 20
        (run / "scores/samples.json").write_text("{", "utf-8")
        assert call("details", run="run").json()["scores"] == []


@pytest.mark.slow
def test_a_run_overtrained_on_four_pictures_is_flagged_as_copying_and_a_good_one_is_not():
    overtrained = copying.scored_run(copying.toadstool, seed=2, **copying.OVERTRAINED)
    good = copying.scored_run(copying.toadstool, seed=2, **copying.GOOD)
    assert column(overtrained, "flags")[-1] == ["copying"]
    assert not any(column(good, "flags"))
    assert column(good, "likeness")[-1] > column(good, "likeness")[0] + 0.05
