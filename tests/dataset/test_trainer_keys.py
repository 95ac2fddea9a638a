"""Load Dataset's `trainer_keys` and `tag_dropout`."""

import pytest
from files import load, picture, write

from graft.dataset.captions.texts import training_captions

KOHYA_FILE = '[[datasets]]\n[[datasets.subsets]]\nimage_dir = "."\n'


def test_a_folder_with_kohyas_keys_is_prepared_as_by_the_same_keys_in_a_file(folder):
    write(folder, {"a.png": picture(1, (900, 500)), "a.txt": "no", "a.cap": "red"})
    keys = {"caption_extension": '".cap"', "caption_prefix": '"big"', "enable_bucket": "true", "resolution": "[64, 96]"}
    write(folder, {"d.toml": KOHYA_FILE + "\n".join(f"{key} = {value}" for key, value in keys.items())})
    typed = ", ".join(f"{key}: {value}" for key, value in keys.items())
    (ours,) = load(trainer_keys=f"kohya: {{{typed}}}").items
    (theirs,) = load("set/d.toml").items
    assert (ours.rules, ours.options.resolution) == (theirs.rules, theirs.options.resolution)
    assert training_captions(ours) == ["big red"]


def test_ai_toolkits_keys_name_several_folders_of_controls(base, folder):
    write(base / "datasets", {"set/a.png": 1, "set/a.txt": "red", "first/a.png": 2, "second/a.png": 3})
    (item,) = load(trigger="ohwx", trainer_keys="ai-toolkit: {control_path: [first, second]}").items
    assert [path.parent.name for path in item.controls] == ["first", "second"]
    assert training_captions(item) == ["ohwx red"]


@pytest.mark.parametrize(
    ("typed", "keys", "message"),
    [
        ("set", "enable_bucket: true", "should name kohya or ai-toolkit"),
        ("set", "kohya: {enable_buckets: true}", "Did you mean enable_bucket"),
        ("set", "kohya: {random_crop: true}", "random_crop = True changes what is learnt"),
        ("set", "kohya: {", "trainer_keys is not valid YAML"),
        ("set/d.toml", "ai-toolkit: {}", "has its own keys"),
        ("set/job.yaml", "kohya: {}", "has its own keys"),
    ],
)
def test_keys_that_cannot_apply_are_refused(folder, typed, keys, message):
    write(folder, {"a.png": 1, "d.toml": KOHYA_FILE, "job.yaml": "datasets: [{folder_path: .}]"})
    with pytest.raises(ValueError, match=message):
        load(typed, trainer_keys=keys)


def test_tag_dropout_spares_the_kept_tags(folder):
    write(folder, {"a.png": 1, "a.txt": "ohwx, red, tall, old, wet"})
    (plain,) = load().items
    (dropping,) = load(tag_dropout=0.5, keep_tags=2).items
    assert training_captions(plain) == ["ohwx, red, tall, old, wet"]
    forms = set(training_captions(dropping))
    assert len(forms) > 2
    assert all(form.startswith("ohwx, red") for form in forms)
