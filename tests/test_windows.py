"""What differs on Windows: file times, files that others hold open, and the locale's encoding."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import files
import kit
import pytest
import torch
from environment import install_pack, with_import_path
from safetensors.torch import save_file

from graft import storage
from graft.dataset import cache
from graft.host.lora.file import LoraFile


def test_a_picture_that_is_replaced_by_one_of_the_same_size_and_time_is_encoded_again(base, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLING_NS", 0)
    path = files.write(base / "input/set", {"a.bmp": 1}) / "a.bmp"
    before, first = path.stat(), files.encode(files.load()).largest().latent
    time.sleep(0.05)  # a tick of the file system's clock
    files.picture(90).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    after = path.stat()
    assert (after.st_size, after.st_mtime_ns, after.st_ino) == (before.st_size, before.st_mtime_ns, before.st_ino)
    assert kit.distance(files.encode(files.load()).largest().latent, first) > 0.1


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses")
def test_a_file_that_another_program_holds_for_a_moment_is_replaced_and_deleted(tmp_path):
    (path := tmp_path / "settings.json").write_bytes(b"old")
    with path.open("rb"), pytest.raises(PermissionError):
        path.unlink()
    threading.Timer(0.3, path.open("rb").close).start()
    storage.write_whole(path, b"new")
    assert path.read_bytes() == b"new"
    threading.Timer(0.3, path.open("rb").close).start()
    storage.delete(path)
    assert not list(tmp_path.iterdir())


def test_a_run_outlasts_a_scanner_that_opens_every_new_file(monkeypatch):
    scanned, replace = set(), Path.replace

    def refused_at_first(source, target):
        if source not in scanned:
            scanned.add(source)
            raise PermissionError(13, "The process cannot access the file")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refused_at_first)
    assert kit.train(kit.model("flux"), kit.data("flux"), save_every=1).file.exists()
    assert len(scanned) > 6


def test_a_file_that_stays_held_is_an_error_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def refused(source, target):
        raise PermissionError(13, "Access is denied", str(target))

    monkeypatch.setattr(storage, "_PAUSES", [0, 0])
    monkeypatch.setattr(Path, "replace", refused)
    with pytest.raises(PermissionError, match="held"):
        storage.write_whole(tmp_path / "held", b"")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_utf8_into_a_pipe_in_any_locale(tmp_path, base):
    kit.train(kit.model("flux"), kit.data("flux"), name=(name := "Zoë 猫"))
    environment = with_import_path(install_pack(tmp_path)) | {"PYTHONIOENCODING": "cp1252"}
    flags = "-X", "warn_default_encoding", "-W", "error::EncodingWarning:graft"
    words = [sys.executable, *flags, "-m", "graft", "inspect", base / "output/graft" / name]
    output = subprocess.run(words, env=environment, cwd=tmp_path, capture_output=True, check=True).stdout
    assert f"Run: {name}" in output.decode()
    assert json.loads((base / "output/graft" / name / "settings.json").read_bytes())["name"] == name


def test_an_adapter_file_that_a_run_has_read_is_free_to_be_replaced(loras, patcher):
    save_file({"weight": torch.ones(4096)}, path := loras / "held.safetensors")
    held = LoraFile(path.name)
    with path.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(bytes(4096))
    path.unlink()
    assert held.remaining["weight"].all()
