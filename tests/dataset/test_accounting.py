"""Seeded property tests: every file is accounted for once, and any text gives a result or a message."""

import json
import random
import shutil
from collections import Counter

import files
import pytest
import yaml
from files import load, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from graft.dataset.captions.texts import training_captions
from graft.dataset.health.account import account
from graft.dataset.items import Skip
from graft.dataset.options import Options
from graft.dataset.sources import load as loading
from graft.dataset.sources.roots import Roots

PNG = files.png_bytes()
FOLDERS = ["x", "x", "masks", "mask", "control", "control_2", "_controls", "img", "reg", "model", "5_cat", ".git", "é"]
STEMS = ["a", "a", "b", "a_1", "a_mask", "a-masklabel", "a-condlabel", "a.depth", "a.png", "._a"]
CONTENTS = {
    ".png": [PNG, PNG, PNG, b"damaged"],
    ".JPG": [PNG],
    ".txt": ["a cat", "a dog", "a\nb", ""],
    ".caption": ["a bird"],
    ".mov": [b"damaged"],
    ".npz": [b""],
    "": [b""],
}
TABLES = {
    "metadata.csv": "file_name,text\na.png,a row\ngone.png,no file",
    "metadata.jsonl": '{"file_name": "b.png", "control_path": "a_1.png"}',
    "captions.json": '{"a.JPG": ["one", "two"]}',
}
READERS = {
    "": None,
    "d.toml": "[[datasets]]\n[[datasets.subsets]]\nimage_dir = '.'\n[[datasets.subsets]]\nimage_dir = 'x'",
    "m.toml": "[[datasets]]\nimage_directory = '.'\ncaption_extension = 'txt'",
    "p.toml": "[[directory]]\npath = '.'\nmask_path = 'x'",
    "d.yaml": "datasets:\n- {folder_path: ., resolution: [32, 64]}",
    "c.json": '[{"path": ".", "include_subdirectories": true}]',
}

named_file = st.tuples(st.sampled_from(STEMS), st.sampled_from(list(CONTENTS))).flatmap(
    lambda parts: st.tuples(st.just("".join(parts)), st.sampled_from(CONTENTS[parts[1]]))
)
placed_file = st.tuples(
    st.lists(st.sampled_from(FOLDERS), max_size=3), st.one_of(*[named_file] * 9, st.sampled_from(list(TABLES.items())))
)
trees = st.lists(placed_file, min_size=3, max_size=25).map(
    lambda placed: {"/".join([*folders, name]): content for folders, (name, content) in placed}
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(trees, st.sampled_from(["", "", "", *READERS]))
def test_each_file_is_accounted_for_exactly_once(folder, tree, reader):
    shutil.rmtree(folder, ignore_errors=True)
    tree = tree | {"z.png": PNG, "z.txt": "a fox", "z-condlabel.png": PNG, "x/z.png": PNG, "x/z-condlabel.png": PNG}
    write(folder, tree | ({reader: READERS[reader]} if reader else {}))
    dataset = load(folder / reader)
    on_disk = [f"set/{path.relative_to(folder).as_posix()}" for path in folder.rglob("*") if path.is_file()]

    # Before decoding, a file is used or else it is listed once.
    used = {name for item in dataset.items for name in (item.name, *dict(item.companions))} | set(dataset.tables)
    entries = Counter([*used, *(skip.name for skip in dataset.skipped)])
    for name in on_disk:
        hidden_folders = [entry for entry in entries if entry.endswith("/") and name.startswith(entry)]
        assert entries[name] + len(hidden_folders) == 1, name
    assert all(entry in on_disk or entry.endswith("/.git/") for entry in entries)

    # After it, the same files have one use each, and the samples are those that will be trained on.
    plan = files.plan(dataset)
    uses = account(dataset, plan)
    assert uses.keys() == entries.keys()
    assert {name for name, use in uses.items() if use == "sample"} == {cut.item.name for cut in plan.cuts}
    assert all(use.reason for use in uses.values() if isinstance(use, Skip))


def test_a_file_that_one_node_leaves_and_another_uses_counts_as_used(folder):
    write(folder, {"a.png": 0, "more/b.png": 1, "d.toml": "[[datasets]]\nimage_dir = '.'"})
    dataset = load("set/more", load(folder / "d.toml"))
    assert account(dataset, files.plan(dataset))["set/more/b.png"] == "sample"


KOHYA_KEYS = {
    **{"image_dir": ".", "num_repeats": 2, "resolution": [64, 64], "enable_bucket": True, "min_bucket_reso": 32},
    **{"caption_extension": ".txt", "shuffle_caption": True, "keep_tokens": 1, "keep_tokens_separator": "|||"},
    **{"enable_wildcard": True, "caption_prefix": "x", "caption_tag_dropout_rate": 0.1, "validation_split": 0.5},
    **{"class_tokens": "cat", "target_frames": [1, 5], "frame_extraction": "slide", "control_resolution": 64},
}
PIPE_KEYS = {
    **{"path": ".", "resolutions": [[64, 32]], "enable_ar_bucket": True, "min_ar": 0.5, "ar_buckets": [1.0, [2, 1]]},
    **{"frame_buckets": [1, 5], "cache_shuffle_num": 2, "cache_shuffle_delimiter": ";", "num_repeats": 1},
}
TOOLKIT_KEYS = {
    **{"folder_path": ".", "resolution": [64], "controls": [], "trigger_word": "x", "mask_min_value": 0.1},
    **{"num_frames": 5, "flip_x": True, "default_caption": "cat", "control_transparent_color": [0, 0, 0]},
}
CONCEPT = {
    **{"path": ".", "balancing": 1.0, "type": "STANDARD", "image": {"enable_resolution_override": True}},
    "text": {"tag_dropout_enable": True, "tag_dropout_probability": 0.5, "tag_dropout_mode": "RANDOM"},
}
ROW = {"file_name": "a.png", "text": "a cat", "control_path": "a.png"}


def toml(section, keys):
    return f"[[{section}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


# Each file, its keys, and how they are written.
FORMATS = {
    "kohya.toml": (KOHYA_KEYS, lambda keys: toml("datasets", keys)),
    "pipe.toml": (PIPE_KEYS, lambda keys: toml("directory", keys)),
    "job.yaml": (TOOLKIT_KEYS, lambda keys: yaml.safe_dump({"config": {"process": [{"datasets": [keys]}]}})),
    "concepts.json": (CONCEPT, lambda keys: json.dumps([keys])),
    "table.json": ({"caption": "a cat", "tags": "x"}, lambda keys: json.dumps({"a": keys})),
    "metadata.jsonl": (ROW, json.dumps),
    "metadata.csv": (ROW, lambda keys: ",".join(keys) + "\n" + ",".join(map(str, keys.values()))),
    "a.txt": ({"text": "x ||| {a|b}, {{c}}\nline"}, lambda keys: str(keys["text"])),
}
ODD_VALUES = [
    *(None, True, 0, -1, 1, 0.5, 1e308, 10**30, "", " ", "..", "\0", "\ud800", "a" * 5000, "x\\y", "a.png", "²"),
    *([], [[]], [0], [[0, 0]], ["a"], [1e-300], {}, {"a": 1}, [{}], "{" * 3000, "{a|b}" * 3000),
]
ODD_BYTES = [
    *(b'"', b"'", b"[", b"]", b"{", b"}", b",", b";", b"=", b":", b"\n", b"\r", b"\0", b"\xff", b"\\", b"- ", b"*a"),
    *(b"nan", b"inf", b"1979-05-27", b"!!bool ", b"9" * 5000, b"[" * 5000, b'{"a":' * 5000, b"a" * 200_000),
]


def mutated(rng, keys, spell):
    keys = dict(keys)
    if rng.random() < 0.6:
        keys[rng.choice(list(keys))] = rng.choice(ODD_VALUES)
        return spell(keys).encode(errors="surrogatepass")
    content = bytearray(spell(keys).encode(rng.choice(["utf-8", "utf-8", "utf-16"])))
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        content[start : start + rng.choice([0, 0, 1, 8])] = rng.choice([*ODD_BYTES, b"", rng.randbytes(3)])
    return bytes(content)


@pytest.mark.parametrize("rounds", [60, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FORMATS)
def test_any_text_gives_a_result_or_an_error_that_names_the_file(folder, name, rounds):
    keys, spell = FORMATS[name]
    write(folder, {"a.png": PNG, "a.txt": "a, b", "kohya.toml": toml("datasets", KOHYA_KEYS)})
    typed = "kohya.toml" if name == "a.txt" else name
    rng = random.Random(rounds)
    outcomes = Counter()
    for _ in range(rounds):
        content = mutated(rng, keys, spell)
        write(folder, {name: content})
        try:
            for item in loading.load(f"set/{typed}", Options(), Roots([folder.parent])).items:
                "".join(training_captions(item)).encode()
            outcomes["result"] += 1
        except (ValueError, OSError) as error:
            outcomes["error"] += 1
            message = str(error)
            assert name in message or (name == "a.txt" and "a.png" in message), (content[:300], message[:300])
    assert min(outcomes["result"], outcomes["error"]) > 0


DOUBLING = "\n".join(["a0: &a0 {x: 1}", *(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}" for n in range(1, 60))])


@pytest.mark.parametrize("text", [DOUBLING, "[" * 900_000], ids=["doubling", "deep"])
def test_yaml_that_would_take_for_ever_is_refused(folder, text):
    with pytest.raises(ValueError, match=r"job\.yaml is not valid YAML: it has more than 32 aliases"):
        load(write(folder, {"job.yaml": text}) / "job.yaml")
