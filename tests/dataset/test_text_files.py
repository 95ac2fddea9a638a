"""Captions and tables, however they were saved."""

import json
import unicodedata

import pytest
from files import captions, load, write

TEXT = "café au lait, 猫"


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        f"\ufeff{TEXT}\r\n",
        f"  {TEXT}\n\n",
        TEXT.replace(" au", "\r\nau"),
        unicodedata.normalize("NFD", TEXT) + "\r",
    ],
)
def test_a_caption_reads_the_same_however_it_was_saved(folder, content):
    assert captions(load(write(folder, {"a.png": 0, "a.txt": content}))) == {"a.png": TEXT}


def test_a_rich_text_caption_is_refused(folder):
    with pytest.raises(ValueError, match=r"a\.txt is rich text"):
        load(write(folder, {"a.png": 0, "a.txt": r"{\rtf1\ansi a cat}"}))


TEXT_FILES = pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.txt", "{}"),
        ("metadata.csv", "file_name,text\r\na.png,{}\r\n"),
        ("metadata.jsonl", '{{"file_name": "a.png", "text": "{}"}}'),
    ],
    ids=["caption", "CSV", "JSONL"],
)


@TEXT_FILES
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "a woman\u2019s red coat"),
        ("cp1252", "Zoë in a café"),
        ("cp1252", "un niño por la mañana"),
        ("utf-16", "a woman\u2019s red coat"),
        ("utf-16", "赤いコートの女性"),
        ("utf-16-be", "\ufeff빨간 코트"),
    ],
)
def test_notepads_and_excels_encodings_give_the_text(folder, name, template, encoding, text):
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    text = text.removeprefix(mark)
    dataset = load(write(folder, {"a.png": 0, name: (mark + template.format(text)).encode(encoding)}))
    assert captions(dataset) == {"a.png": text}
    assert [f"{name} is read as Windows-1252" in line for line in dataset.warnings] == [True] * (encoding == "cp1252")


@TEXT_FILES
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("shift_jis", "赤いコートの女性"),
        ("gbk", "穿红色外套的女人"),
        ("euc_kr", "빨간 코트를 입은 여자"),
        ("cp1251", "женщина в красном пальто"),
        ("utf-16-le", "a cat"),
    ],
)
def test_another_code_page_is_a_message_naming_file_and_cause(folder, name, template, encoding, text):
    write(folder, {"a.png": 0, name: template.format(text).encode(encoding)})
    with pytest.raises(ValueError, match=f"{name} is not UTF-8"):
        load()


@pytest.mark.parametrize("text", ["a 4\u00d74", "ohwx猫", "50mm ©"])
def test_a_caption_that_could_be_in_two_encodings_is_right_or_shown_and_the_advice_mends_it(folder, text):
    dataset = load(write(folder, {"a.png": 0, "a.txt": text}))
    read = captions(dataset)["a.png"]
    assert read == text or f'"{read}". If that is garbled, save it as "UTF-8 with BOM"' in dataset.warnings[0]
    assert captions(load(write(folder, {"a.txt": text.encode("utf-8-sig")}))) == {"a.png": text}


EXPECTED = {"a.png": 'a cat, "Tom"; é', "sub/b.png": "a dog"}
TABLES = [
    ("metadata.csv", 'file_name,text\na.png,"a cat, ""Tom""; é"\nsub/b.png,a dog\n'),
    ("Metadata.CSV", '\ufeffFile Name;Caption\r\nA.PNG;"a cat, ""Tom""; é"\r\nsub\\b.png;a dog\r\n;\r\n'),
    ("metadata.csv", 'sep=;\rMy captions;;\r\rprompt;file_name;\r"a cat,\n""Tom""; é";./a.png;\ra dog; sub/b.png ;'),
    ("metadata.csv", '\tfile_name\ttext\n0\ta.png\t"a cat, ""Tom""; é"\n1\tsub/b.png\ta dog'),
    ("metadata.jsonl", "\n".join(json.dumps({"file_name": k, "text": v}) for k, v in EXPECTED.items())),
    (
        "metadata.jsonl",
        "\ufeff"
        + "\r\n\r\n".join(json.dumps({"image_path": k, "caption": v}, ensure_ascii=False) for k, v in EXPECTED.items()),
    ),
]


@pytest.mark.parametrize(("name", "content"), TABLES)
def test_a_table_gives_the_same_captions_however_it_was_saved(folder, name, content):
    write(folder, {"a.png": 0, "sub/b.png": 1, name: content})
    assert captions(load()) == captions(load(folder / name)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metadata.csv", "file_name,text\na.png,a cat, asleep", "line 2, has more cells"),
        ("metadata.csv", 'file_name,text\na.png,"a cat\nb.png,dog', "line 2: .*quotes"),
        ("metadata.csv", "a.png,a cat", "no header row"),
        ("metadata.csv", "file_name,label\na.png,cat", "no column named text"),
        ("metadata.csv", "file_name,text\na.png,cat\na.png,dog", "line 2 and .*line 3 say different"),
        ("metadata.jsonl", "\n{“file_name”: “a.png”}", "line 2, is not JSON"),
        ("metadata.jsonl", '{"file_name": "a.png", "text": ["a", 2]}', "line 1: .*be text"),
        ("metadata.jsonl", '{"text": "cat"}', "no column named file_name"),
        ("metadata.jsonl", '{"file_name": "a.png", "text": "cat"}\n{"text": "dog"}', "line 2 has no file_name"),
    ],
)
def test_an_ambiguous_table_is_a_message_naming_file_and_cause(folder, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load(write(folder, {"a.png": 0, name: content}))


def test_a_row_whose_file_is_missing_is_listed(folder):
    dataset = load(write(folder, {"a.png": 0, "metadata.csv": "file_name,text\na.png,cat\ngone.png,dog"}))
    assert dataset.warnings == ("set/metadata.csv, line 3, names gone.png, which is not there.",)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("metadata.csv", "file_name,label\na.png,3", "no column named text"),
        ("metadata.csv", "id;rating\n1;5", "no header row"),
        ("metadata.jsonl", '{"file_name": "a.png", "objects": {"bbox": [[1, 2, 3, 4]]}}', "no column named text"),
        ("metadata.jsonl", '{"id": 1, "prompt": "cat"}', "no column named file_name"),
        ("captions.json", '{"version": 1, "images": [{"id": 1}]}', "a caption for each file name"),
        ("captions.json", "[1, 2]", "a caption for each file name"),
    ],
)
def test_a_table_of_something_else_is_listed_and_the_caption_files_are_used(folder, name, content, reason):
    dataset = load(write(folder, {"a.png": 0, "a.txt": "a cat", name: content}))
    assert captions(dataset) == {"a.png": "a cat"}
    assert [(skip.name, reason in skip.reason) for skip in dataset.skipped] == [(f"set/{name}", True)]


def test_a_caption_file_and_a_column_that_lose_to_a_row_are_named(folder):
    dataset = load(write(folder, {"a.png": 0, "a.txt": "dog", "metadata.csv": "file_name,text,weight\na.png,cat,2"}))
    assert captions(dataset) == {"a.png": "cat"}
    assert [skip.name for skip in dataset.skipped] == ["set/a.txt"]
    assert dataset.notes == ("set/metadata.csv: these columns are not used: weight.",)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("captions.json", '{"a.png": ["a cat", "a tabby"]}'),
        ("metadata.jsonl", '{"file_name": "a.png", "text": ["a cat", "a tabby"]}'),
    ],
)
def test_a_list_gives_several_captions(folder, name, content):
    assert load(write(folder, {"a.png": 0, name: content})).items[0].captions == ("a cat", "a tabby")
