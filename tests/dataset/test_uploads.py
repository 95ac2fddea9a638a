"""Uploads: what is taken, what it is named, what is refused, and what a fault leaves behind."""

import errno
import json
import shutil
import struct
import subprocess
import unicodedata
import zipfile
from pathlib import Path

import files
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from uploads import begin, content, expected, roots, send, tree, zipped

from graft.dataset import limits
from graft.dataset.editing import history
from graft.dataset.uploads.outcome import Refused
from graft.dataset.uploads.upload import Upload


def reasons(outcome):
    return " | ".join(reason for _, reason in outcome.refused)


def staged(base):
    return list((base / "datasets/.graft/uploads").iterdir())


def undo():
    step = history.next_to_undo(history.recent_steps(roots(), lambda folder: True))
    assert history.set_undone(step, True, roots()) == []


def patched(archive, offset, value, form="<H"):
    """With a field of its last entry's directory record changed."""
    start = archive.rindex(b"PK\x01\x02") + offset
    return archive[:start] + struct.pack(form, value) + archive[start + struct.calcsize(form) :]


# What is taken


def test_a_folder_becomes_a_dataset_that_loads(base, folder):
    inside = {"a.png": 1, "a.txt": "a cat", "more/b.png": 2, "more/b.txt": "", "masks/a.png": 3}
    litter = {".DS_Store": "x", "Thumbs.db": "x", "._a.png": "x"}
    outcome = send({f"Holiday/{name}": value for name, value in (inside | litter).items()})
    assert (outcome.folder, outcome.added, outcome.litter, outcome.refused) == ("set", 5, 3, [])
    assert tree(folder) == expected(inside)
    assert files.captions(files.load()) == {"a.png": "a cat", "more/b.png": ""}
    assert staged(base) == []


def test_the_stream_may_be_cut_anywhere_and_sent_twice(folder):
    dropped = {"0.txt": "", "a.png": 1, "a.txt": "a cat", "b.exe": "not sent", "b.png": 2, "b.txt": ""}
    upload, stream = begin(dropped)
    for offset in range(0, len(stream), 777):
        upload.receive(offset, stream[offset : offset + 1000])
    upload.receive(0, stream[:10])
    with pytest.raises(Refused, match="is at byte"):
        upload.receive(len(stream) + 1, b"x")
    with pytest.raises(Refused, match="more bytes than it announced"):
        upload.receive(len(stream), b"x")
    upload.finish()
    del dropped["b.exe"]
    assert tree(folder) == expected(dropped)
    with pytest.raises(Refused, match="has ended"):
        upload.receive(len(stream), b"")


@pytest.mark.parametrize(
    ("there", "dropped", "lands_at"),
    [
        ({"a.png": 1}, "more/b.png", "b.png"),
        ({"a.png": 1}, "set/set/b.png", "b.png"),
        ({"a.png": 1}, "masks/a.png", "masks/a.png"),
        ({}, "project/20_ohwx man/b.png", "20_ohwx man/b.png"),
        ({"after/a.png": 1}, "before/a.png", "before/a.png"),
        ({"a.png": 1, "More/c.png": 1}, "more/b.png", "More/b.png"),
    ],
)
def test_a_top_folder_is_kept_only_where_it_means_something(folder, there, dropped, lands_at):
    files.write(folder, expected(there))
    send({dropped: 2})
    assert tree(folder) == expected(there | {lands_at: 2})


def test_the_target_is_what_load_dataset_would_read(base):
    files.write(base, {"input/cats/a.png": 1, "input/dogs/a.png": 1, "datasets/dogs/a.png": 1})
    assert send({"b.png": 2}, "input/cats").folder == "cats"
    assert send({"b.png": 2}, str(base / "input/dogs")).folder == "input/dogs"
    assert send({"b.png": 2}, "datasets/new/deep").folder == "new/deep"
    added = {name for name in tree(base) if name.endswith("b.png")}
    assert added == {"input/cats/b.png", "input/dogs/b.png", "datasets/new/deep/b.png"}


def test_a_picture_that_needs_a_plug_in_is_taken_and_the_plug_in_is_named(folder, monkeypatch):
    monkeypatch.setattr("graft.dataset.media.pictures.formats", lambda: {".png": "PNG"})
    assert "pillow-heif" in send({"a.HEIC": "photo"}).notes[0]
    assert list(tree(folder)) == ["a.HEIC"]


# Names in use


def test_a_different_picture_gets_a_number_and_all_that_goes_with_it_follows(folder):
    there = expected({"A.jpg": 1, "A.txt": "old", "masks/A.png": 2})
    files.write(folder, there)
    endings = [".png", ".txt", ".png.txt", ".png.graft.json", "-masklabel.png", "-condlabel.png", "_mask.png"]
    patterns = [f"{{}}{ending}" for ending in endings]
    patterns += ["masks/{}.png", "control/{}.png", "control/{}_2.png", "control_2/{}.png", "_controls/{}.depth.jpg"]
    others = {"a_1.png": 3, "control/a_1.png": 5, "a (2).png": 4}
    dropped = {pattern.format("a"): pattern for pattern in patterns} | others

    outcome = send(dropped)
    result = there | expected({pattern.format("a (3)"): pattern for pattern in patterns} | others)
    assert tree(folder) == result
    assert len(outcome.renamed) == len(patterns) and ("a.png", "a (3).png") in outcome.renamed

    again = send(dropped)
    assert (again.added, again.already_there, again.renamed) == (0, len(dropped), [])
    assert tree(folder) == result


@pytest.mark.parametrize(
    "family",
    [
        ["{}.mp4", "{}.wav", "{}.txt", "control/{}.mp4"],
        ["{}.jpg", "{}.mov"],
        ["{}.mp3", "{}.lyrics.txt", "{}_prompt.txt", "{}.json"],
        ["after/{}.png", "after/{}.txt", "before/{}.png"],
        ["img/{}.png", "masks/{}.png"],
    ],
)
def test_other_families_stay_together(folder, family):
    there = {pattern.format("a"): "old" if pattern == family[0] else pattern for pattern in family}
    send(there)
    send({pattern.format("a"): pattern for pattern in family})
    assert tree(folder) == expected(there | {pattern.format("a (2)"): pattern for pattern in family})


def test_namesakes_in_one_drop_each_keep_their_caption(folder):
    send({"a.jpg": 1, "a.png": 2, "a.txt": "both", "cat/1.png": 3, "dog/1.png": 4})
    send({"cat/1.png": 5, "dog/1.png": 4, "dog/2.png": 6})  # folders with just the same names would count as pairs
    pictures = {"a.jpg": 1, "a (2).png": 2, "cat/1.png": 3, "dog/1.png": 4, "cat/1 (2).png": 5, "dog/2.png": 6}
    assert tree(folder) == expected(pictures | {"a.txt": "both", "a (2).txt": "both"})


def test_captions_and_soundtracks_find_their_files_in_either_order(folder):
    for dropped in ({"a.txt": "a cat"}, {"a.mp4": "clip"}, {"a.wav": "sound"}):
        assert send(dropped).renamed == []
    assert sorted(tree(folder)) == ["a.mp4", "a.txt", "a.wav"]


def test_captions_for_pictures_that_are_there_can_be_undone(folder):
    there = expected({"a.png": 1, "A.TXT": "old", "b.png": 2})
    files.write(folder, there)
    outcome = send({"a.txt": "new", "b.txt": "first"})
    assert (outcome.replaced, outcome.added) == (["A.TXT"], 1)
    assert files.captions(files.load()) == {"a.png": "new", "b.png": "first"}
    undo()
    assert tree(folder) == there


def test_the_tables_of_two_zips_are_joined(folder):
    files.write(folder, {"old.png": 3})
    parts = {
        f"{seed}.zip": zipped({"top/a.png": seed, "top/metadata.csv": csv_lines({"a.png": f"from {seed}"})})
        for seed in (1, 2)
    }
    send(parts)
    assert files.captions(files.load()) == {"old.png": "", "a.png": "from 1", "a (2).png": "from 2"}


def test_masks_and_marks_are_not_overwritten(folder):
    there = expected({"a.png": 1, "masks/a.png": 2, "a.png.graft.json": "mine"})
    files.write(folder, there)
    outcome = send({"a.png": 1, "masks/a.jpg": 3, "a.png.graft.json": "theirs"})
    assert [name for name, _ in outcome.refused] == ["masks/a.jpg", "a.png.graft.json"]
    assert tree(folder) == there


def json_lines(captions):
    return "".join(json.dumps({"file_name": name, "text": text}) + "\n" for name, text in captions.items())


def csv_lines(captions):
    return "File Name;Caption\n" + "".join(f"{name};{text}\n" for name, text in captions.items())


@pytest.mark.parametrize(
    ("table", "write"), [("metadata.jsonl", json_lines), ("metadata.csv", csv_lines), ("captions.json", json.dumps)]
)
def test_a_table_follows_the_new_names_and_keeps_the_old_rows(folder, table, write):
    first = {"a.png": 1, "b.png": 2, table: write({"a.png": "old a", "b.png": "old b"})}
    send(first)
    assert tree(folder) == expected(first)
    second = {"a.png": 3, "b.png": 2, table: write({"./a.png": "a.png", "b.png": "a better café"})}
    assert send(second).replaced == [table]
    assert files.captions(files.load()) == {"a.png": "old a", "a (2).png": "a.png", "b.png": "a better café"}
    assert send(second).already_there == 3
    undo()
    assert (folder / table).read_bytes() == content(first[table])


NAMES = st.sampled_from(["a", "A", "a (2)", "a_1", "b"])
DROPS = st.dictionaries(NAMES, st.tuples(st.sampled_from([".png", ".JPG"]), st.integers(0, 3)), min_size=1).filter(
    lambda drop: not {"a", "A"} <= drop.keys()
)


@settings(max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(DROPS, max_size=4), st.integers(0, 60))
def test_after_any_drops_and_stops_no_picture_is_lost_and_each_has_its_own_caption(folder, drops, stop):
    shutil.rmtree(folder, ignore_errors=True)
    for drop in drops:
        pictures = {stem + suffix: f"picture {number}" for stem, (suffix, number) in drop.items()}
        dropped = {f"{stem}.txt": f"picture {number}" for stem, (_, number) in drop.items()} | pictures
        before = tree(folder)
        upload, stream = begin(dropped)
        upload.receive(0, stream[:stop])
        upload.finish()
        send(dropped)

        after = tree(folder)
        assert before.items() <= after.items()
        media = {Path(name).stem.lower(): value for name, value in after.items() if not name.endswith(".txt")}
        captions = {Path(name).stem.lower(): value for name, value in after.items() if name.endswith(".txt")}
        assert media == captions and len(after) == 2 * len(media)
        assert set(expected(pictures).values()) <= set(media.values())


# Refusals

LEAVING = ["../a.png", "b/../../a.png", "/tmp/a.png", "C:/a.png", "C:a.png", "..\\a.png", "\\\\host\\share\\a.png"]
RESERVED = ["CON", "con.png", "nul.txt", "COM1.jpg", "lpt9 .png", "aux/a.png", "CONIN$.png"]
BAD_NAMES = {
    **dict.fromkeys(LEAVING, "leads out of the dataset"),
    **dict.fromkeys(RESERVED, "reserved on Windows"),
    **dict.fromkeys(["a.png.", "a.png ", "b /a.png"], "ends in a dot or a space"),
    **dict.fromkeys(["a.png:hidden.png", *(f"ab{mark}.png" for mark in '<>:"|?*')], "Windows does not allow"),
    **dict.fromkeys(["a\n.png", "a\x1b.png", "a\u202egnp.png"], "control character"),
    **dict.fromkeys([".graft/history/1.jsonl", ".a.png", "b/.git/a.txt", "\uff0ea.png"], "hides it"),
    "猫" * 80 + ".png": "longer than 230 bytes",
    "folder/" * 150 + "a.png": "longer than 1,000 characters",
    **dict.fromkeys(["a.py", "a.png.exe", "a.html", "a.svg", "a"], "no picture, clip, audio file, caption or table"),
    "a.cr2": "camera's raw file",
    "a.rar": "unpack it",
}


@pytest.mark.parametrize("is_zipped", [False, True], ids=["loose", "zipped"])
@pytest.mark.parametrize("name", BAD_NAMES, ids=lambda name: ascii(name[:20]))
def test_a_bad_name_is_refused_and_the_rest_is_taken(base, name, is_zipped):
    dropped = {name: "bad", "good.png": "good"}
    outcome = send({"all.zip": zipped(dropped)} if is_zipped else dropped)
    assert BAD_NAMES[name] in reasons(outcome) and len(outcome.refused) == 1
    assert tree(base / "datasets") == {"set/good.png": b"good"}


@pytest.mark.parametrize(
    ("name", "reason"), [("b\\a.png", "backslash"), ("a\0.png", "control"), ("\ud800.png", "control"), ("", "no name")]
)
def test_names_that_only_a_loose_file_can_have_are_refused(folder, name, reason):
    assert reason in reasons(send({name: "bad"}))
    assert not folder.exists()


@pytest.mark.parametrize(
    "target",
    ["../out", "/out", "D:/out", "", "input", ".graft/history", "datasets/.graft", "nul", "<b>", "a.csv", "a.csv/b"],
)
def test_a_bad_target_is_refused_before_any_bytes(base, target):
    files.write(base / "datasets", {".graft/history/1.jsonl": "", "a.csv": ""})
    with pytest.raises(Refused, match="Nothing can be added to"):
        begin({"a.png": 1}, target)


def test_links_lead_neither_outside_nor_into_the_history(base, folder, tmp_path):
    outside = files.write(tmp_path, {"a.txt": "secret"})
    files.write(base / "datasets", {".graft/history/1.jsonl": "", "set/a.png": 1})
    files.link(folder / "out", outside)
    files.link(folder / "a.txt", outside / "a.txt")
    files.link(folder / "b.png", outside / "missing.png")
    files.link(folder / "in", base / "datasets/.graft/history")

    outcome = send({"out/a.png": 2, "a.txt": "mine", "in/2.jsonl": "x", "b.png": 3})
    assert sorted(name for name, _ in outcome.refused) == ["a.txt", "in/2.jsonl", "out/a.png"]
    assert outcome.renamed == [("b.png", "b (2).png")]
    for target in ("set/out", "set/out/new", "set/in"):
        with pytest.raises(Refused):
            begin({"a.png": 2}, target)
    assert tree(outside) == {"a.txt": b"secret"}
    assert list(tree(base / "datasets/.graft")) == ["history/1.jsonl"]


def test_the_limits_refuse_before_any_bytes(base, monkeypatch):
    with pytest.raises(Refused, match=r"110.0 GB, and the limit is 100.0 GB"):
        Upload("set", [(f"{index}.mp4", 10**10) for index in range(11)], roots())
    upload = Upload("set", [("a.mp4", limits.UPLOAD_FILE_BYTES + 1), ("a.csv", 10**9), ("a.png", 0)], roots())
    assert upload.wanted == []
    assert reasons(upload.finish()).split(" | ") == [
        "it is larger than the limit of 20.0 GB",
        "it is larger than the limit of 256 MB",
        "it is empty",
    ]

    monkeypatch.setattr(limits, "UPLOAD_FILES", 2)
    with pytest.raises(Refused, match="3 files, and the limit is 2"):
        begin({"a.png": 1, "b.png": 1, "c.png": 1})
    monkeypatch.setattr(limits, "SPARE_DISK_BYTES", shutil.disk_usage(base).total)
    with pytest.raises(Refused, match="the disk has room for 0 MB"):
        begin({"a.png": 1})
    assert staged(base) == []


def test_the_caption_of_a_refused_picture_does_not_go_to_its_namesake(folder):
    there = expected({"a.png": 1, "a.txt": "old"})
    files.write(folder, there)
    assert reasons(send({"a.png": "", "a.txt": "new"})) == "it is empty | the file that it goes with was not taken"
    assert tree(folder) == there


# Zips


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [
        ("UPLOAD_BYTES", 2_000_000, "it comes to 3 MB, and the limit is 2 MB"),
        ("UPLOAD_FILES", 2, "it holds 3 files, and the limit is 2"),
        ("ZIP_DIRECTORY_BYTES", 100, "its list of files is too long"),
    ],
)
def test_a_zip_past_a_limit_is_refused_by_its_directory(folder, monkeypatch, limit, value, reason):
    monkeypatch.setattr(limits, limit, value)
    upload, stream = begin({"bomb.zip": zipped({f"{index}.png": bytes(10**6) for index in range(3)})})
    upload.receive(0, stream)
    assert reason in reasons(upload.finish())
    assert upload.unpacked == 0 and not folder.exists()


def test_a_zip_that_lies_about_a_size_unpacks_no_further(folder):
    upload, stream = begin({"bomb.zip": patched(zipped({"a.png": bytes(10**7)}), 24, 1000, "<I")})
    upload.receive(0, stream)
    assert reasons(upload.finish()) == "it is damaged in its zip"
    assert upload.unpacked <= 1000 and not folder.exists()


def link_entry():
    info = zipfile.ZipInfo("b.png")
    info.external_attr = 0o120777 << 16
    return info


GOOD = {"a.png": "good", "b.png": "other"}


@pytest.mark.parametrize(
    ("archive", "reason", "taken"),
    [
        (zipped({"a.png": "good", link_entry(): "/outside"}), "it is a link", ["a.png"]),
        (zipped({"a.png": "good", "b.zip": zipped(GOOD)}), "a zip in a zip", ["a.png"]),
        (patched(zipped(GOOD), 10, 9), "Deflate64", ["a.png"]),
        (zipped(GOOD, zipfile.ZIP_STORED).replace(b"other", b"OTHER"), "damaged in its zip", ["a.png"]),
        (patched(zipped(GOOD), 8, 1), "it has a password", []),
        (zipped(GOOD)[:-30], "cut short", []),
        (b"Rar!", "it is no zip", []),
    ],
    ids=["link", "nested", "deflate64", "checksum", "encrypted", "cut", "other"],
)
def test_a_fault_in_a_zip_is_named(folder, archive, reason, taken):
    assert reason in reasons(send({"all.zip": archive}))
    assert list(tree(folder)) == taken


def test_no_damage_to_a_zip_gives_a_wrong_file(folder):
    archive = zipped({"a.png": "good" * 9})
    for index in range(0, len(archive), 2):
        damaged = archive[:index] + bytes([archive[index] ^ 0x88]) + archive[index + 1 :]
        send({"all.zip": damaged})
    assert tree(folder) == {"a.png": b"good" * 9}


@pytest.mark.parametrize(
    ("name", "encoding", "language"),
    [
        ("café", "cp850", "fr"),
        ("表紙", "cp932", "ja-JP"),  # its second byte is a backslash
        ("кошка", "cp866", "ru"),
        ("貓", "cp950", "zh-TW"),
        (unicodedata.normalize("NFD", "café"), "utf-8", "ja"),  # as macOS writes it
    ],
)
def test_names_without_the_unicode_flag_are_read(folder, name, encoding, language):
    raw = name.encode(encoding)
    blank = "X" * len(raw)
    archive = zipped({f"top/{blank}.png": "picture", f"__MACOSX/top/._{blank}.png": "fork"})
    outcome = send({"all.zip": archive.replace(blank.encode(), raw)}, language=language)
    assert list(tree(folder)) == [unicodedata.normalize("NFC", f"{name}.png")]
    assert (outcome.litter, len(outcome.notes)) == (1, encoding != "utf-8")


def test_a_zip_counts_as_a_folder(folder):
    before = zipped({"a.png": 1})
    after = zipped({"after\\": "", "after\\a.png": 2, "./after/a.txt": "edit"})
    send({"before.zip": before, "other.zip": after})
    assert tree(folder) == expected({"before/a.png": 1, "after/a.png": 2, "after/a.txt": "edit"})


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("zip -qr", ""),
        ("zip -qr -fz", ""),
        ("zip -qr -P secret", "password"),
        ("7z a -tzip", ""),
        ("7z a -tzip -mm=Deflate64", "Deflate64"),
        ("7z a -tzip -mm=LZMA", "LZMA"),
        ("7z a -tzip -mem=AES256 -psecret", "password"),
    ],
)
def test_zips_of_real_programs(folder, tmp_path, command, reason):
    name, *flags = command.split()
    program = shutil.which(name) or shutil.which(name.replace("7z", "7zz"))
    if not program:
        pytest.skip("the program is not installed")
    inside = expected({"猫 café.png": "picture" * 99, "more/b.png": "other" * 99})
    files.write(tmp_path / "photos", inside)
    subprocess.run([program, *flags, "all.zip", "photos"], cwd=tmp_path, check=True, capture_output=True)
    outcome = send({"all.zip": (tmp_path / "all.zip").read_bytes()})
    assert reason in reasons(outcome)
    assert tree(folder) == ({} if reason else inside)


# Faults


def test_a_stopped_upload_keeps_what_is_whole_and_can_be_completed(base, folder):
    there = expected({"b.png": 9, "b.txt": "old"})
    files.write(folder, there)
    table = json_lines({"b.png": "new"})
    dropped = {"a.png": 1, "a.txt": "a cat", "b.txt": "new", "metadata.jsonl": table, "b.png": 2}
    upload, stream = begin(dropped)
    upload.receive(0, stream[:-1])
    upload.cancel()
    outcome = upload.finish()
    assert (outcome.added, outcome.left_out) == (2, 3)
    assert tree(folder) == there | expected({"a.png": 1, "a.txt": "a cat"}) and staged(base) == []

    send(dropped)
    assert files.captions(files.load()) == {"a.png": "a cat", "b.png": "old", "b (2).png": "new"}


def test_cancel_stops_a_zip_after_its_whole_entries(folder, monkeypatch):
    upload, stream = begin({"all.zip": zipped({"a.png": "whole", "b.png": bytes(3 * 2**20), "c.png": "later"})})
    upload.receive(0, stream)
    read = zipfile.ZipExtFile.read

    def cancelling(entry, size):
        if upload.unpacked > 2**20:
            upload.cancel()
        return read(entry, size)

    monkeypatch.setattr(zipfile.ZipExtFile, "read", cancelling)
    assert upload.finish().left_out == 2
    assert tree(folder) == {"a.png": b"whole"}


def test_a_zip_that_is_cancelled_before_it_is_unpacked_stays_out(folder):
    upload, stream = begin({"all.zip": zipped(GOOD)})
    upload.receive(0, stream)
    upload.cancel()
    assert upload.finish().left_out == 2 and not folder.exists()


def test_what_a_killed_server_left_is_swept_but_not_an_upload_that_goes_on(base, folder):
    going_on, stream = begin({"a.png": 1})
    going_on.receive(0, stream[:10])
    files.write(base / "datasets/.graft/uploads", {"killed/0": "half", "killed.lock": ""})
    send({"b.png": 2})
    going_on.receive(10, stream[10:])
    going_on.finish()
    assert tree(folder) == expected({"a.png": 1, "b.png": 2}) and staged(base) == []


@pytest.fixture
def small_disk():
    """The system cuts every file off at 100 kB, in the middle of a write."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limited(action):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
        try:
            return action()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


def test_a_full_disk_leaves_no_half_file(base, folder, small_disk):
    dropped = {"a.png": 1, "b.png": bytes(200_000), "b.txt": "a cat"}
    upload, stream = begin(dropped)
    with pytest.raises(Refused, match="The upload has stopped, because the disk"):
        small_disk(lambda: upload.receive(0, stream))
    assert small_disk(upload.finish).left_out == 2
    assert "the disk" in reasons(small_disk(lambda: send({"all.zip": zipped(dropped)})))
    assert tree(folder) == expected({"a.png": 1}) and staged(base) == []


def test_a_caption_that_does_not_fit_on_the_disk_is_named_and_the_old_one_stays(folder, small_disk):
    there = expected({"a.png": 1, "a.txt": "old"})
    files.write(folder, there)
    upload, stream = begin({"a.txt": "long" * 50_000})
    upload.receive(0, stream)
    outcome = small_disk(upload.finish)
    assert "the disk" in reasons(outcome) and outcome.replaced == []
    assert tree(folder) == there


def test_a_dataset_on_another_drive_gets_whole_files_only(folder, monkeypatch):
    rename = Path.rename

    def within_one_drive(source, target):
        if source.parent != target.parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(source, target)

    def until_full(source, target):
        target.write_bytes(source.read_bytes()[:10])
        if source.stat().st_size > 10:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "rename", within_one_drive)
    monkeypatch.setattr(shutil, "copyfile", until_full)
    assert send({"a.png": "small", "b.png": 1}).refused == [("b.png", "the disk is full")]
    assert tree(folder) == {"a.png": b"small"}


def test_an_edits_pairs_are_numbered_together(folder):
    for before, after in ((1, 2), (1, 4), (7, 8), (1, 4)):
        send({"before/1.png": before, "after/1.png": after})
    pairs = {"1": (1, 2), "1 (2)": (1, 4), "1 (3)": (7, 8)}
    assert tree(folder) == expected(
        {f"{side}/{stem}.png": pair[at] for stem, pair in pairs.items() for at, side in enumerate(("before", "after"))}
    )


def test_more_pairs_dropped_on_the_targets_go_beside_the_others(folder):
    files.write(folder, {"before/1.png": 1, "after/1.png": 2})
    send({"more/before/1.png": 7, "more/after/1.png": 8}, "set/after")
    assert sorted(tree(folder)) == ["after/1 (2).png", "after/1.png", "before/1 (2).png", "before/1.png"]


def test_a_dropped_caption_that_a_table_goes_before_is_named(folder):
    files.write(folder, {"a.png": 1, "b.png": 2, "metadata.csv": "file_name,text\na.png,one"})
    (note,) = send({"a.txt": "new", "b.txt": "two"}).notes
    assert note.startswith("Not trained on: set/a.txt. ")


def test_a_new_picture_does_not_get_the_marks_of_a_deleted_one(folder):
    files.write(folder, {"a.png.graft.json": '{"version": 1, "removed": true}'})
    send({"a.png": 1})
    assert list(files.captions(files.load())) == ["a (2).png"]
