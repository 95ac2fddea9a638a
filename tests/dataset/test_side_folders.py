"""A folder's role comes from what is in it, and the report says which reading was taken."""

import pytest
from files import load, write
from PIL import Image


def mask():
    image = Image.new("L", (96, 64))
    image.paste(255, (0, 0, 48, 64))
    return image


def read(dataset):
    """Each item with its mask and its controls."""
    return {
        item.name.removeprefix("set/"): [name.removeprefix("set/") for name, use in item.companions if use != "caption"]
        for item in dataset.items
    }


@pytest.mark.parametrize(
    ("targets", "controls", "expected"),
    [
        (["1"], ["1_2", "1", "1_1"], {"1": ["1", "1_1", "1_2"]}),
        (["a"], ["a_0010", "a_0002", "a_9", "A"], {"a": ["A", "a_0002", "a_9", "a_0010"]}),
        (["1", "1_1"], ["1", "1_0", "1_1", "1_1_0"], {"1": ["1", "1_0"], "1_1": ["1_1", "1_1_0"]}),
    ],
)
def test_numbered_controls_all_count_in_their_order(folder, targets, controls, expected):
    write(folder, {f"{name}.jpg": 0 for name in targets} | {f"control/{name}.jpg": 1 for name in controls})
    dataset = load()
    assert {item.source.stem: [path.stem for path in item.controls] for item in dataset.items} == expected
    assert not dataset.skipped


@pytest.mark.parametrize("name", ["mask", "Masks", "control", "controls_2", "_controls"])
def test_a_folder_whose_pictures_have_their_own_captions_is_a_subject_whatever_its_name(folder, name):
    for subject in ("hat", name, "shoes"):
        write(folder / "costume" / subject, {"001.png": 0, "001.txt": f"a {subject}"})
    dataset = load()
    assert read(dataset) == {f"costume/{subject}/001.png": [] for subject in ("hat", name, "shoes")}
    assert f"set/costume/{name}/ is trained on, since its pictures have captions" in dataset.notes[0]


def test_without_captions_photographs_of_masks_are_told_from_masks(folder):
    write(folder, {f"{subject}/001.png": 0 for subject in ("hat", "mask", "shoes")})
    assert read(load()) == {"hat/001.png": [], "mask/001.png": [], "shoes/001.png": []}
    write(folder, {"mask/001.png": mask()})
    assert read(load()) == {"hat/001.png": ["mask/001.png"], "shoes/001.png": ["mask/001.png"]}


def test_photographs_of_masks_with_other_names_are_trained(folder):
    dataset = load(write(folder, {"hats/top.png": 0, "masks/venetian.png": 1}))
    assert read(dataset) == {"hats/top.png": [], "masks/venetian.png": []}


def test_a_control_that_has_a_copy_of_its_targets_caption_is_still_a_control(folder):
    dataset = load(write(folder, {"a.png": 0, "a.txt": "add snow", "control/a.png": 1, "control/a.txt": "add snow\n"}))
    assert read(dataset) == {"a.png": ["control/a.png"]}
    assert [skip.name for skip in dataset.skipped] == ["set/control/a.txt"]
    assert "To train on it, rename it" in dataset.notes[0]


@pytest.mark.parametrize(("name", "content"), [("masks/mask_001.png", mask()), ("control/source.png", 1)])
def test_masks_and_controls_that_pair_with_nothing_are_listed_and_not_trained(folder, name, content):
    dataset = load(write(folder, {"a.png": 0, "a.txt": "a cat", name: content}))
    assert read(dataset) == {"a.png": []}
    assert [(skip.name, "too few of their names match" in skip.reason) for skip in dataset.skipped] == [
        (f"set/{name}", True)
    ]


def test_a_spare_mask_and_a_label_without_its_picture_are_listed(folder):
    write(folder, {"a.png": 0, "masks/a.png": mask(), "masks/deleted.png": mask(), "b-masklabel.png": mask()})
    assert {skip.name for skip in load().skipped} == {"set/masks/deleted.png", "set/b-masklabel.png"}


def test_a_name_that_ends_in_mask_is_one_only_if_it_looks_like_one(folder):
    write(folder, {"a.png": 0, "a_mask.png": mask(), "gas.png": 1, "gas_mask.png": 2})
    assert read(load()) == {"a.png": ["a_mask.png"], "gas.png": [], "gas_mask.png": []}


def test_two_folders_with_the_same_names_are_pointed_out(folder):
    dataset = load(write(folder, {"after/a.png": 0, "after/a.txt": "add snow", "before/a.png": 1}))
    assert "set/before/ is trained on" in dataset.warnings[0]
    assert "`control_folder`" in dataset.warnings[0]
    assert read(load(control_folder="set/before")) == {"after/a.png": ["before/a.png"]}


@pytest.mark.parametrize("made", ["_controls/a.depth.jpg", "_controls/a.pose.jpg", "_controls/deleted.line.png"])
@pytest.mark.parametrize("place", ["", "more/"])
def test_what_ai_toolkit_has_made_is_not_trained(folder, made, place):
    dataset = load(write(folder, {f"{place}a.jpg": 0, place + made: 1, f"{place}_latent_cache/a.safetensors": b""}))
    assert read(dataset) == {f"{place}a.jpg": []}
    assert len(dataset.skipped) == 2


@pytest.mark.parametrize(
    ("root", "img", "reg", "model"),
    [("", "img", "reg", "model"), ("jane/v2/", "Image", "Reg", "log"), ("", "images", "regularization", "models")],
)
def test_a_kohya_ss_project_is_read_as_kohya_reads_it(folder, root, img, reg, model):
    trained = {f"{img}/20_ohwx man/a.png": 0, f"{img}/05_hat/b.png": 1, f"{reg}/1_man/r.png": 2}
    ignored = [f"{img}/20_ohwx man/old/c.png", f"{img}/unsorted/d.png", f"{img}/e.png", f"{model}/sample/s_0001.png"]
    write(folder / root, trained | dict.fromkeys(ignored, 3) | {f"{img}/05_hat/b.txt": "a hat\nsecond line"})
    dataset = load(trigger="ohwx")
    found = [(i.source.name, i.options.role, i.options.repeats, i.options.trigger, i.captions) for i in dataset.items]
    assert found == [
        ("b.png", "train", 5, "ohwx", ("a hat",)),
        ("a.png", "train", 20, "ohwx", ()),
        ("r.png", "regularisation", 1, "", ()),
    ]
    assert {item.options.caption_dropout for item in dataset.items} == {0}
    assert {skip.name for skip in dataset.skipped} == {f"set/{root}{name}" for name in ignored}
    assert "load that folder by itself" in dataset.notes[0]


def test_folders_that_only_have_a_projects_names_are_subjects(folder):
    assert len(load(write(folder, {"img/a.png": 0, "model/b.png": 1, "log/c.png": 2})).items) == 3


def test_grey_masks_in_the_same_subfolders_as_their_pictures_are_masks(folder):
    grey = mask().point(lambda value: max(value, 128))
    for animal in ("cat", "dog"):
        write(folder, {f"images/{animal}/1.png": 0, f"images/{animal}/1.txt": animal, f"masks/{animal}/1.png": grey})
    write(folder, {"images/a.png": 0, "images/a_mask.png": grey})
    assert read(load()) == {
        "images/a.png": ["images/a_mask.png"],
        **{f"images/{animal}/1.png": [f"masks/{animal}/1.png"] for animal in ("cat", "dog")},
    }


@pytest.mark.parametrize(
    ("name", "file", "template"),
    [
        ("mask", "metadata.csv", "file_name,text\n1.png,a {}"),
        ("control", "metadata.csv", "file_name,text\n1.png,a {}"),
        ("mask", "1.txt", "ohwx"),
    ],
)
def test_a_subject_may_have_its_captions_in_a_table_or_share_them(folder, name, file, template):
    for subject in ("hat", name):
        write(folder / subject, {"1.png": 0, file: template.format(subject)})
    assert read(load()) == {"hat/1.png": [], f"{name}/1.png": []}


@pytest.mark.parametrize(("name", "items"), [("1000_ohwx", 1), ("2024_trip", 2)])
def test_a_project_is_known_by_any_repeats_but_a_year(folder, name, items):
    assert len(load(write(folder, {f"img/{name}/a.png": 0, "output/sample/s.png": 1})).items) == items
