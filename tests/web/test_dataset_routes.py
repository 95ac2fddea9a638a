"""The routes behind the gallery, served in this process."""

import io
import json
import time
from unittest.mock import patch

import files
import pytest
import sounds
import videos
from editing import contents
from PIL import Image, ImageFilter
from served import serving

from graft.dataset import last_encoding
from graft.dataset.gallery.checks import Checks
from graft.nodes.routes import gallery, routes


@pytest.fixture(scope="module")
def served():
    with serving() as call:
        yield call


@pytest.fixture
def call(served):
    gallery._open.cache_clear()
    last_encoding._by_folder.clear()  # other tests have encoded a folder of this name, with other VAEs

    def call(path="", body=None, folder="set", options=None, **query):
        method = "GET" if body is None else "POST"
        return served(f"dataset{path}", method, body, folder=folder, options=json.dumps(options or {}), **query)

    return call


def picture(call, item, **query):
    reply = call("/picture", item=f"set/{item}", **query)
    assert reply.headers["Content-Type"] == "image/jpeg"
    return Image.open(io.BytesIO(reply.body))


def finished_checks(call, **query):
    while not (checks := call("/checks", **query).json())["is_finished"]:
        time.sleep(0.02)
    return checks


def test_an_item_is_shown_as_it_will_be_trained(call, folder):
    mask = Image.new("L", (96, 64))
    mask.paste(255, (0, 0, 72, 64))
    files.write(folder, {"a.png": Image.new("RGB", (96, 64), "lime"), "a.txt": "<b>a cat</b>", "a-masklabel.png": mask})
    options = {"trigger": "ohwx"}
    (entry,) = call(options=options).json()["items"]
    assert (entry["text"], entry["trained"], entry["has_mask"]) == ("<b>a cat</b>", "ohwx, <b>a cat</b>", True)
    assert picture(call, "a.png").size == (96, 64)

    body = {"label": "Crop", "ids": ["set/a.png"], "marks": {"crop": [0.5, 0, 1, 1]}}
    (cropped,) = call("/marks", body).json()["items"]
    assert cropped["version"] != entry["version"]
    tile = picture(call, "a.png")
    (cut,) = files.plan(files.load()).cuts
    assert tile.size == cut.crop.size
    assert call("/item", item="set/a.png").json()["box"] == list(cut.crop.box)
    assert tile.getpixel((8, 32))[0] < 20 < 120 < tile.getpixel((40, 32))[0]


def test_clips_and_songs_are_drawn_and_played(call, folder):
    videos.write_frames(folder / "a.mp4", videos.numbered(48), options={"crf": "0", "g": "10"})
    sounds.write_audio(folder / "b.wav", sounds.tone(1))
    call("/marks", {"label": "Trim", "ids": ["set/a.mp4"], "marks": {"trim": [1, 2]}})
    assert picture(call, "a.mp4").getpixel((32, 32))[0] == pytest.approx(20 + 2 * 16, abs=1)
    assert picture(call, "a.mp4", part="whole", time="2.5").getpixel((32, 32))[0] == pytest.approx(100, abs=1)
    assert call("/item", item="set/a.mp4").json()["spans"] == [[1, 2]]

    waveform = picture(call, "b.wav", part="whole")
    assert waveform.getpixel((600, waveform.height // 2))[1] > 200
    assert call("/media", item="set/b.wav").body == (folder / "b.wav").read_bytes()


def test_the_checks_find_what_the_report_does(call, folder):
    sharp = files.picture(size=(300, 200))
    blurred = files.unlike_others(1).resize((300, 200)).filter(ImageFilter.GaussianBlur(4))
    files.write(folder, {"a.png": sharp, "b.jpg": sharp, "c.png": blurred, "d.png": files.unlike_others(2)})
    files.write(folder, {"e.jpg": b"not a picture", "notes.doc": "text"})
    options = {"resolution": 256}
    checks = finished_checks(call, options=options)
    assert {heading: list(found) for heading, found in checks["findings"].items()} == {
        "Skipped": ["set/e.jpg"],
        "Duplicates": ["set/a.png", "set/b.jpg"],
        "Tiny": ["set/d.png"],
        "Blurred": ["set/c.png"],
    }
    assert checks["twins"] == [["set/a.png", "set/b.jpg"]]
    assert [skip["name"] for skip in call().json()["skipped"]] == ["set/notes.doc"]
    assert picture(call, "e.jpg").size == (384, 384)


def test_checks_that_are_broken_off_forget_nothing(call, base, folder):
    files.write(folder, {"a.png": 0, "b.png": 1})
    finished_checks(call)
    (index,) = (base / "user/__graft_cache").glob("*.json")
    remembered = index.read_bytes()

    checks = Checks(files.load().items, index.parent, "gallery set", is_training=lambda: False)
    with patch.object(checks, "_planned", lambda done, total: checks.abandon() or checks._pace()):
        checks.keep_going()
        checks._thread.join()
    assert not checks.is_finished
    assert json.loads(remembered).items() <= json.loads(index.read_bytes()).items()


def test_long_captions_are_known_once_a_text_encoder_has_seen_them(call, folder):
    files.write(folder, {"a.png": 0, "a.txt": "very " * 300})
    files.encode(files.load())
    assert list(finished_checks(call)["findings"]["Caption too long"]) == ["set/a.png"]
    call("/captions", {"label": "Edit", "edits": [{"id": "set/a.png", "was": "very " * 300, "text": "short"}]})
    assert "Caption too long" not in finished_checks(call)["findings"]


def test_only_a_change_from_outside_sends_the_dataset_again(call, folder):
    files.write(folder, {"a.png": 0})
    first = call().json()
    changed = call("/captions", {"label": "Edit", "edits": [{"id": "set/a.png", "was": "", "text": "one"}]}).json()
    assert changed["previous"] == first["revision"]
    assert call(known=changed["revision"]).json() is None
    files.write(folder, {"more/b.png": 1})
    assert len(call(known=changed["revision"]).json()["items"]) == 2


def test_the_routes_reach_only_the_datasets_items(call, base, folder, tmp_path):
    files.write(tmp_path, {"private.png": 0})
    files.write(folder, {"a.png": 0, "a.txt": "one", "b.png": 1})
    assert call(folder=str(tmp_path)).status == 403
    assert call(folder="../output").status == 403
    assert call(folder="nothing").status == 404
    for item in ("set/a.txt", "set/../set/a.png", str(tmp_path / "private.png")):
        assert (call("/picture", item=item).status, call("/media", item=item).status) == (404, 404)

    (folder / "b.png").unlink()
    files.link(folder / "b.png", tmp_path / "private.png")
    assert call("/picture", item="set/b.png").status == 404
    files.link(base / "datasets/elsewhere", tmp_path)
    assert call(folder="elsewhere").status == 403


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/marks", {"label": "", "ids": ["set/a.png"], "marks": {"crop": [0, 0, 2, 1]}}),
        ("/marks", {"label": "", "ids": ["set/a.png"], "marks": {"colour": "red"}}),
        ("/captions", {"label": "", "edits": [{"id": "set/a.png", "text": 3}]}),
        ("/undo", {"step": "../../set/a"}),
    ],
)
def test_a_faulty_request_changes_nothing(call, base, folder, path, body):
    files.write(folder, {"a.png": 0})
    before = contents(base / "datasets")
    assert call(path, body).status in (404, 422)
    assert contents(base / "datasets") == before


def test_only_a_post_changes_a_dataset():
    changing = [route for route in routes if route.path.endswith(("/captions", "/marks", "/undo", "/redo"))]
    assert [route.method for route in changing] == ["POST"] * 4
