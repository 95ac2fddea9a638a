"""The texts that a caption is trained as: triggers, lines, tags and wildcards."""

from collections import Counter

import files
import numpy as np
import pytest
from files import load, write

from graft.dataset.captions.texts import class_caption, full_caption, training_captions


@pytest.mark.parametrize(
    ("caption", "options", "expected"),
    [
        ("a man", {}, "ohwx, a man"),
        ("a photo of OHWX.", {}, "a photo of OHWX."),
        ("ohwxy", {}, "ohwx, ohwxy"),
        ("a photo of [trigger] smiling", {}, "a photo of ohwx smiling"),
        ("", {}, "ohwx"),
        ("", {"class_words": "man"}, "ohwx man"),
        ("", {"class_words": "ohwx man"}, "ohwx man"),
    ],
)
def test_the_trigger_word_goes_in_once(folder, caption, options, expected):
    (item,) = load(write(folder, {"a.png": 0, "a.txt": caption}), trigger=" ohwx ", **options).items
    assert full_caption(item) == expected


def test_shuffling_keeps_the_trigger_and_the_first_tags(folder):
    (item,) = load(write(folder, {"a.png": 0, "a.txt": "1girl, a,b, c, d,"}), trigger="ohwx", shuffle_tags=True).items
    orders = [text.split(", ") for text in training_captions(item)]
    assert len({tuple(tags) for tags in orders}) == 4
    assert all(tags[:2] == ["ohwx", "1girl"] and sorted(tags[2:]) == list("abcd") for tags in orders)


@pytest.mark.parametrize(
    ("trigger", "caption", "is_there"),
    [
        ("Ana", "por la mañana", False),
        ("Ren", "René smiles", False),
        ("Ана", "банан на столе", False),
        ("Νίκη", "Βερονίκη", False),
        ("राम", "रामू की तस्वीर", False),
        ("미라", "미라클 사진", False),
        ("Ren", "¿Ren? sí", True),
        ("ана", "фото: Ана.", True),
        ("René", "RENÉ\u2019s hat", True),
        ("미라", "미라가 웃는다", True),
        ("ohwx", "一个ohwx女孩站在雪地里", True),
        ("ミク", "初音ミクの絵", True),
        ("miku (vocaloid)", r"1girl, miku \(vocaloid\)", True),
    ],
)
def test_a_trigger_is_a_whole_word_in_every_script_that_has_words(folder, trigger, caption, is_there):
    (item,) = load(write(folder, {"a.png": 0, "a.txt": caption}), trigger=trigger, class_words="woman").items
    if is_there:
        assert full_caption(item) == caption
        assert "woman" in class_caption(item)
    else:
        assert (full_caption(item), class_caption(item)) == (f"{trigger}, {caption}", f"woman, {caption}")


TAGS = "1girl, red coat"
SENTENCE = "A girl in a red coat."


@pytest.mark.parametrize("text", [f"{TAGS}\n{SENTENCE}", f"\r\n{TAGS} \r\n\r\n{SENTENCE}\r\n", f"{TAGS}\r{SENTENCE}"])
@pytest.mark.parametrize(
    ("choice", "expected"), [("join", [f"{TAGS} {SENTENCE}"]), ("first", [TAGS]), ("each", [TAGS, SENTENCE])]
)
def test_the_node_chooses_what_becomes_of_several_lines_and_counts_such_files(folder, text, choice, expected):
    write(folder, {"a.png": 0, "a.txt": text, "b.png": 1, "b.txt": "one line\n\n"})
    dataset = load(caption_lines=choice)
    assert training_captions(dataset.items[0]) == expected
    assert dataset.notes[0].startswith("Captions with several lines: 1.")


def with_keys(folder, caption, keys, **options):
    toml = f"[[datasets]]\n[[datasets.subsets]]\nimage_dir = '.'\n{keys}"
    (item,) = load(write(folder, {"a.png": 0, "a.txt": caption, "d.toml": toml}) / "d.toml", **options).items
    return training_captions(item)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", [TAGS]),
        ("enable_wildcard = true", [TAGS, SENTENCE]),
        ("enable_multiline_caption = true\nshuffle_caption = true", [f"{TAGS}\n{SENTENCE}"]),
        ("caption_prefix = 'mira,'\ncaption_suffix = '(sketch)'", [f"mira, {TAGS} (sketch)"]),
    ],
)
def test_a_toml_has_its_own_meaning_for_several_lines(folder, keys, expected):
    assert with_keys(folder, f"{TAGS}\n{SENTENCE}\n", keys) == expected


def test_separator_lines_divide_captions_of_several_lines(folder):
    text = "A girl.\n  She sings.\n---===--- # tags\n\n1girl, stage\n"
    assert with_keys(folder, text, "enable_multiline_caption = true") == ["A girl.\n  She sings.", "1girl, stage"]
    with pytest.raises(ValueError, match=r"set/a\.png, only a # comment"):
        with_keys(folder, "a\n---===--- 2\nb", "enable_multiline_caption = true")


@pytest.mark.parametrize(
    ("caption", "keys", "expected"),
    [
        ("1girl, mira, ||| red coat, snow", "", {"1girl, mira, red coat, snow", "1girl, mira, snow, red coat"}),
        ("mira ||| a, b ||| best, 4k", "keep_tokens = 2", {"mira, a, b, best, 4k", "mira, b, a, best, 4k"}),
        ("mira, a, b", "keep_tokens = 1", {"mira, a, b", "mira, b, a"}),
        ("sky;;;cloud, day", "secondary_separator = ';;;'", {"sky,cloud, day", "day, sky,cloud"}),
        ("Tall, thin. Old", "caption_separator = '.'", {"Tall, thin. Old", "Old. Tall, thin"}),
    ],
)
def test_kohyas_separators_decide_what_is_shuffled(folder, caption, keys, expected):
    assert set(with_keys(folder, caption, f"shuffle_caption = true\nkeep_tokens_separator = '|||'\n{keys}")) == expected


def test_each_line_has_an_equal_share_however_many_forms_it_has(folder):
    texts = with_keys(folder, "{red|blue} {{hat}}\nplain", "enable_wildcard = true", trigger="ohwx")
    assert Counter(texts) == {"ohwx, red {hat}": 1, "ohwx, blue {hat}": 1, "ohwx, plain": 2}


def test_of_too_many_wildcards_each_choice_appears_evenly(folder):
    texts = with_keys(folder, " ".join(f"{{a{n}|b{n}}}" for n in range(200)), "enable_wildcard = true")
    assert len(set(texts)) == 16
    assert set(Counter(word for text in texts for word in text.split()).values()) == {8}


def test_tags_are_dropped_at_their_rate_but_never_the_kept_ones_or_the_trigger(folder):
    caption = ", ".join(["first", *(f"t{n}" for n in range(500))])
    texts = with_keys(folder, caption, "caption_tag_dropout_rate = 0.25\nkeep_tokens = 1", trigger="ohwx")
    assert all(text.startswith("ohwx, first, t") for text in texts)
    assert sum(text.count(",") - 1 for text in texts) / len(texts) == pytest.approx(375, abs=12)


def test_a_step_draws_each_caption_from_the_cache(folder):
    write(folder, {"a.png": 0, "a.txt": "a red star\na blue star"})
    (example,) = files.encode(load(caption_lines="each", caption_dropout=0)).examples
    drawn = Counter(example.choose(np.random.default_rng(seed))[1].prompt for seed in range(200))
    assert drawn.keys() == {"a red star", "a blue star"}
    assert min(drawn.values()) > 80
