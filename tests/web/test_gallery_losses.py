"""What the gallery shows of a run's picture losses."""

import json
import os
import time

import files
import numpy as np
import pytest
from loss_histories import drawn, numbered
from PIL import Image
from served import serving

from graft.dataset.losses.history import Picture
from graft.dataset.media.probe import digest_file
from graft.nodes.routes import gallery
from graft.runs.folder import RunFolder


@pytest.fixture(scope="module")
def served():
    with serving() as call:
        yield call


@pytest.fixture
def call(served):
    gallery._open.cache_clear()

    def call(path="", body=None, options=None, **query):
        method = "GET" if body is None else "POST"
        return served(f"dataset{path}", method, body, folder="set", options=json.dumps(options or {}), **query).json()

    return call


def noise(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(64, 64, 3), dtype=np.uint8))


@pytest.fixture
def pictures(folder):
    for number in range(30):
        files.write(folder, {f"{number:02}.png": noise(number), f"{number:02}.txt": "a cat"})
    return [Picture.of(item, digest_file(item.source)) for item in files.load().items]


def store_run(base, name, history, age=0):
    folder = RunFolder(base / "output/graft" / name)
    history.write(folder.picture_losses)
    folder.settings_file.write_text("{}")
    os.utime(folder.picture_losses, (time.time() - age,) * 2)


def unusual(call, **query):
    call(**query)
    while not (checks := call("/checks", **query))["is_finished"]:
        time.sleep(0.02)
    return checks["findings"].get("Unusual loss", {})


def test_a_finding_names_its_run_and_follows_a_renamed_picture(call, base, folder, pictures):
    store_run(base, "cats", drawn(pictures, factors={3: 2}))
    for suffix in ("png", "txt"):
        (folder / f"03.{suffix}").rename(folder / f"dog.{suffix}")
    found = unusual(call, options={"trigger": "ohwx"})
    assert list(found) == ["set/dog.png"]
    assert found["set/dog.png"].startswith("in the run cats, its loss")

    losses = call("/item", item="set/dog.png", options={"trigger": "ohwx"})["losses"]
    assert losses["run"] == "cats"
    assert losses["own"][0][-1] == 600
    assert min(losses["own"][1]) > max(losses["high"][1])


def test_a_finding_goes_when_the_picture_its_caption_or_its_crop_changes(call, base, folder, pictures):
    store_run(base, "cats", drawn(pictures, factors={1: 2, 2: 2, 3: 2}))
    assert len(unusual(call)) == 3
    call("/captions", {"label": "Edit", "edits": [{"id": "set/01.png", "was": "a cat", "text": "a dog"}]})
    call("/marks", {"label": "Crop", "ids": ["set/02.png"], "marks": {"crop": [0, 0, 0.9, 0.9]}})
    assert list(unusual(call)) == ["set/03.png"]
    assert call("/item", item="set/01.png")["losses"] is None
    noise(99).save(folder / "03.png")
    assert unusual(call) == {}


def test_the_run_is_the_latest_that_was_long_enough_and_on_this_dataset(call, base, pictures):
    store_run(base, "old", drawn(pictures, factors={1: 2}), age=40)
    store_run(base, "latest", drawn(pictures, factors={2: 2}), age=30)
    store_run(base, "short", drawn(pictures, epochs=2, factors={3: 2}), age=20)
    store_run(base, "other", drawn([pictures[4], *numbered(20)], factors={0: 2}), age=10)
    assert list(unusual(call)) == ["set/02.png"]


def test_the_least_typical_sixth_is_listed_in_order_flagged_or_not(call, base, pictures):
    store_run(base, "cats", drawn(pictures, factors={5: 2, 9: 4}))
    assert len(unusual(call)) == 2
    listed = call("/checks")["least_typical"]
    assert (listed[:2], len(listed)) == (["set/09.png", "set/05.png"], 5)


def test_an_open_gallery_learns_of_a_new_run(call, base, pictures):
    revision = call()["revision"]
    assert call(known=revision) is None
    store_run(base, "cats", drawn(pictures))
    assert call(known=revision)["revision"] != revision
