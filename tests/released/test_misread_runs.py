"""A run that release 0.1.0 started on a dataset which it read wrongly continues, and says what is now different.

scripts/misread_fixtures.py makes the fixtures with that release's code.
"""

import json
import shutil
from pathlib import Path

import in_process
import pytest
from files import write

FIXTURES = Path(__file__).parent / "0.1.0" / "misread"
CHANGES = {
    "kohya": [
        "No longer trained on: kohya/x/rejects/c.png.",
        "Caption dropout, from 5% to 0%",
        'The caption, from "red, small A toadstool." to "mira, red, small"',
    ],
    "costume": ["Now trained on: costume/mask/1.png.", "The mask, from mask/1.png to none"],
    "controls": ["Control pictures, from control/1.png to control/1.png + control/1_1.png"],
    "trigger": ['The caption, from "por la mañana" to "Ana, por la mañana": trigger/a.png.'],
    "epochs": ["Repeats, from 8 to 1"],  # its one epoch stays four steps long
    "project": [
        "No longer trained on: project/model/sample/s.png.",
        "from train to regularisation: project/reg/1_man/r.png.",
    ],
    "dropped": ["Now trained on: dropped/b.avi."],
    "exif": ["Now trained on: exif/b.jpg."],
    "frame_rate": ["17 frames at 30 fps to 1 x 32x32, 9 frames at 16 fps", "decoded as a player shows them"],
    "musubi": ["from 1 x 32x32, 5 frames at 30 fps to 2 x 32x32, 5 frames at 30 fps"],
}


@pytest.fixture(scope="module", autouse=True)
def comfyui():
    with in_process.installed():
        yield


def restore(name, base):
    """Leaves the run as the release left it, and returns its workflow."""
    shutil.copytree(FIXTURES / "given", base, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "stopped" / "graft" / name, base / "output" / "graft" / name)
    return json.loads((FIXTURES / "graphs" / f"{name}.json").read_bytes())


def records(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]


def runs(base):
    return sorted(path.parent.name for path in base.glob("output/graft/*/settings.json"))


def notes_of_changes(folder):
    return [record["note"] for record in records(folder) if "now reads" in record.get("note", "")]


@pytest.mark.parametrize("name", CHANGES)
def test_it_continues_with_its_history_and_says_what_changed(name, base):
    in_process.run(restore(name, base))

    assert runs(base) == [name]
    folder = base / "output" / "graft" / name
    earlier = records(FIXTURES / "stopped" / "graft" / name)
    assert records(folder)[: len(earlier)] == earlier
    assert [record["step"] for record in records(folder) if "loss" in record] == [1, 2, 3, 4]
    (note,) = notes_of_changes(folder)
    assert note.startswith(f"Continuing {name} from step 2.")
    for change in CHANGES[name]:
        assert change in note


@pytest.mark.parametrize(
    "edit",
    [{"kohya/x/a.txt": "another caption"}, {"kohya/x/b.png": 7}, {"kohya/x/new.png": 9}],
    ids=["caption", "picture", "new picture"],
)
def test_an_edited_dataset_still_starts_a_new_run(edit, base):
    workflow = restore("kohya", base)
    write(base / "datasets", edit)
    in_process.run(workflow)
    assert runs(base) == ["kohya", "kohya_2"]


def test_it_keeps_a_validation_split_that_parts_twins_and_says_so(base):
    workflow = restore("twins", base)
    for _ in range(2):
        in_process.run(workflow)
        workflow["train"]["inputs"]["steps"] += 1

    assert runs(base) == ["twins"]
    notes = [record.get("note", "") for record in records(base / "output/graft/twins")]
    assert any("near-duplicates in training" in note for note in notes)


def test_once_it_has_continued_only_the_new_reading_counts(base):
    workflow = restore("kohya", base)
    in_process.run(workflow)
    workflow["train"]["inputs"]["steps"] += 1
    in_process.run(workflow)
    assert len(notes_of_changes(base / "output/graft/kohya")) == 1

    with (base / "datasets/kohya/d.toml").open("a", encoding="utf-8") as file:
        file.write("caption_suffix = 'a key that the release passed over'\n")
    in_process.run(workflow)
    assert len(runs(base)) == 2
