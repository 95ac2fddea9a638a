"""Captions, lyrics and tempo, as each trainer lays them out. Loading opens no audio file, so these are empty."""

import json

import pytest
from files import load, write

from graft.dataset.captions.songs import parse_fields
from graft.dataset.given import Song
from graft.dataset.sources.load import fingerprint

LYRICS = "[Verse 1]\nWalking down the café\n\n[Chorus]\nWe are the stars"
SUNG = Song(LYRICS)
FULL = Song(LYRICS, 112, "A minor", 4, "en")
FIELDS = {"bpm": 112, "keyscale": "A minor", "timesignature": "4", "language": "en"}
TAGGED = (
    f"<CAPTION>\nsoft pop\n</CAPTION>\n<LYRICS>\n{LYRICS}\n</LYRICS>\n<BPM>112</BPM>\n<KEYSCALE>A minor</KEYSCALE>\n"
    "<TIMESIGNATURE>4</TIMESIGNATURE>\n<DURATION>180</DURATION>\n<LANGUAGE>en</LANGUAGE>"
)
ROW = {"file_name": "a.mp3", "caption": "soft pop", "lyrics": LYRICS, **FIELDS}
SAMPLE = {"id": "1f", "audio_path": "C:\\music\\set\\a.mp3", "filename": "a.mp3", "duration": 180, "labeled": True}


def saved_by_ace_step(settings=None, **sample):
    cells = {**SAMPLE, "caption": "soft pop", "genre": "pop", "lyrics": LYRICS, **FIELDS, **sample}
    return json.dumps({"metadata": {"name": "mine", "genre_ratio": 0, **(settings or {})}, "samples": [cells]})


LAYOUTS = {
    "plain": ("", {"a.txt": "soft pop"}, Song()),
    "ACE-Step": ("", {"a_prompt.txt": "soft pop", "a_lyrics.txt": LYRICS}, SUNG),
    "ACE-Step 1.5": ("", {"a.caption.txt": "soft pop", "a.lyrics.txt": LYRICS, "a.json": json.dumps(FIELDS)}, FULL),
    "its JSON": ("", {"a.json": json.dumps({"caption": "soft pop", **FIELDS}), "a.txt": LYRICS}, FULL),
    "its older lyrics": ("", {"a.caption.txt": "soft pop", "a.txt": "la\nla"}, Song("la\nla")),
    "its CSV": (
        "",
        {"keys.csv": "File,Artist,Title,BPM,Key,Camelot\na.mp3,,,190,D major,10B", "a.txt": "soft pop"},
        Song(bpm=190, keyscale="D major"),
    ),
    "its dataset": ("d.json", {"d.json": saved_by_ace_step()}, FULL),
    "SimpleTuner": ("", {"a.txt": "soft pop", "a.lyrics": LYRICS}, SUNG),
    "ai-toolkit": ("job.yaml", {"a.txt": TAGGED, "job.yaml": "datasets: [{folder_path: .}]"}, FULL),
    "its tags in a folder": ("", {"a.txt": TAGGED}, FULL),
    "its sections": ("", {"a.txt": f"soft pop\n[Lyrics]\n{LYRICS}"}, SUNG),
    "Windows": ("", {"A.Caption.TXT": "soft pop", "a.lyrics.txt": LYRICS.replace("\n", "\r\n").encode("utf-16")}, SUNG),
    "JSONL": ("", {"metadata.jsonl": json.dumps(ROW)}, FULL),
    "CSV": (
        "t.csv",
        {"t.csv": f'audio;Text;Lyrics;Time Signature\na.mp3;soft pop;"{LYRICS}";3/4'},
        Song(LYRICS, 0, "", 3),
    ),
}


@pytest.mark.parametrize(("typed", "files", "song"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout(folder, typed, files, song):
    write(folder, {"a.mp3": b"", **files})
    dataset = load(f"set/{typed}")
    [item] = dataset.items
    assert (item.captions, item.song) == (("soft pop",), song)
    assert (dataset.skipped, dataset.warnings) == ((), ())
    assert not any("several lines" in note for note in dataset.notes)


def test_lyrics_alone_are_no_caption(folder):
    [item] = load(write(folder, {"a.mp3": b"", "a.txt": LYRICS})).items
    assert (item.captions, item.song) == ((), SUNG)


def test_what_loses_or_fits_nothing_is_named(folder):
    files = {"a.json": '{"caption": "first", "mood": 1}', "a.caption.txt": "second", "a.lyrics.txt": "la", "a.txt": "x"}
    strays = {"a.lrc": "[00:01.0]la", "b.lyrics.txt": "la", "c.wav": b"", "c.json": '{"id": 3}'}
    dataset = load(write(folder, {"a.mp3": b"", **files, **strays}))
    assert (dataset.items[0].captions, dataset.items[0].song) == (("first",), Song("la"))
    assert {skip.name for skip in dataset.skipped} == {
        f"set/{name}" for name in ("a.caption.txt", "a.txt", "a.lrc", "b.lyrics.txt", "c.json")
    }
    assert "these keys are not used: mood." in dataset.notes[0]


def test_a_caption_is_never_taken_for_lyrics(folder):
    files = {"a.txt": "old", "metadata.csv": "file_name,text\na.wav,new", "b.txt": "same", "b.caption.txt": "same"}
    audio = dict.fromkeys(("a.wav", "b.wav", "c.wav", "c_lyrics.wav"), b"")
    dataset = load(write(folder, {**audio, **files, "c_lyrics.txt": "a voice"}))
    assert [item.captions for item in dataset.items] == [("new",), ("same",), (), ("a voice",)]
    assert {item.song for item in dataset.items} == {Song()}


def test_a_table_of_pictures_has_no_songs(folder):
    dataset = load(write(folder, {"a.png": 1, "metadata.csv": "file_name,text,key,lyrics\na.png,a cat,0017,x"}))
    assert dataset.items[0].song == Song()
    assert dataset.notes == ("set/metadata.csv: these columns are not used: key, lyrics.",)


@pytest.mark.parametrize(
    ("field", "spellings", "value"),
    [
        ("bpm", ["120", "120.0", "119,8", "120 BPM"], 120),
        ("keyscale", ["F# minor", "f♯ Minor", "F#m", "F# min", "F sharp minor", "F#\xa0minor"], "F# minor"),
        ("keyscale", ["Bb", "B♭ major", "BbM", "B-flat major"], "Bb major"),
        ("time_signature", ["6", "6/8", "6.0"], 6),
        ("language", ["zh", "ZH", "zh-CN"], "zh"),
        ("bpm", ["N/A", "", "0"], None),
        ("language", ["unknown", "instrumental"], None),
    ],
)
def test_spellings(field, spellings, value):
    for spelling in spellings:
        assert parse_fields({field: spelling}) == ({field: value} if value else {}, [])


def test_a_value_that_cannot_be_read_is_named_and_left_out(folder):
    dataset = load(write(folder, {"a.mp3": b"", "a.json": '{"bpm": "fast", "keyscale": "8A", "language": "ja"}'}))
    assert dataset.items[0].song == Song(language="ja")
    assert dataset.warnings == (
        "set/a.json: bpm should be a number from 10 to 300, not 'fast'. It is left out.",
        "set/a.json: keyscale should be a key such as \"E minor\", not '8A'. It is left out.",
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "{bpm: 3}", "is not JSON"),
        ("a.json", '{"lyrics": ["la", "la"]}', "lyrics should be one text"),
        ("a.txt", "<CAPTION>pop<LYRICS>la</LYRICS>", "<CAPTION> has no partner"),
        ("a.txt", "<BPM>90</BPM><BPM>91</BPM>", "<BPM> is there twice"),
        ("a.lyrics.txt", "la " * 20_000, "larger than the limit"),
    ],
    ids=range(5),
)
def test_a_broken_file_stops_the_node_by_name(folder, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load(write(folder, {"a.mp3": b"", name: content}))


@pytest.mark.parametrize(
    ("settings", "sample", "caption"),
    [
        ({"custom_tag": "ohwx"}, {}, "ohwx, soft pop"),
        ({"custom_tag": "ohwx", "tag_position": "append"}, {"custom_tag": "sks"}, "soft pop, sks"),
        ({"custom_tag": "ohwx", "tag_position": "replace"}, {}, "ohwx"),
        ({}, {"prompt_override": "genre"}, "pop"),
    ],
)
def test_ace_steps_custom_tag(folder, settings, sample, caption):
    write(folder, {"a.mp3": b"", "d.json": saved_by_ace_step(settings, **sample)})
    assert load("set/d.json").items[0].captions == (caption,)


def test_ace_steps_genre_ratio_is_refused(folder):
    write(folder, {"a.mp3": b"", "d.json": saved_by_ace_step({"genre_ratio": 30})})
    with pytest.raises(ValueError, match=r"d\.json: genre_ratio changes what is learnt"):
        load("set/d.json")


def test_new_lyrics_make_the_node_run_again(folder):
    before = fingerprint(load(write(folder, {"a.mp3": b"", "a.lyrics.txt": "la"})))
    assert fingerprint(load(write(folder, {"a.lyrics.txt": "lo"}))) != before
