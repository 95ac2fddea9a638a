"""Closing the terminal of `graft run` saves a checkpoint at that step."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import graphs
import pytest
from bootstrap import COMFYUI, ROOT
from environment import install_pack, with_import_path
from test_command import TORCHRUN, posix

# Makes the terminal on its standard input its own, as a shell does, so that closing that sends SIGHUP.
IN_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"

STOPPABLE = """
import runpy, signal, sys, time
stops = []
if sys.argv[2] == "nohup":
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
sys.stdin.read()
runpy.run_path(sys.argv[1])["on_stop"](stops.append)
signal.raise_signal(signal.SIGBREAK if sys.platform == "win32" else signal.SIGHUP)
time.sleep(0.05)
print(len(stops))
"""


def read_until(terminal, closing):
    """As a terminal's window does, or the program would block once it has written enough."""
    os.set_blocking(terminal, False)
    while not closing.wait(0.05):
        with suppress(OSError):
            os.read(terminal, 65536)
    os.close(terminal)


@posix
@pytest.mark.slow
@pytest.mark.parametrize("launcher", [(), TORCHRUN], ids=["alone", "torchrun"])
def test_closing_the_terminal_saves_a_checkpoint(launcher, tmp_path):
    (tmp_path / "workflow.json").write_text(json.dumps(graphs.training("run", steps=10**6, save_every=0)), "utf-8")
    environment = with_import_path(install_pack(tmp_path)) | {"COMFYUI_DIR": str(COMFYUI), "OMP_NUM_THREADS": "1"}
    words = [*launcher, "-m", "graft", "run", "workflow.json", "--cpu", "--base-directory", "."]
    terminal, inside = os.openpty()
    process = subprocess.Popen([sys.executable, "-c", IN_TERMINAL, *words], stdin=inside, cwd=tmp_path, env=environment)
    os.close(inside)
    closing = threading.Event()
    threading.Thread(target=read_until, args=(terminal, closing)).start()

    run = tmp_path / "output/graft/run"
    metrics = run / "metrics.jsonl"
    try:
        graphs.until(lambda: metrics.exists() and '"step": 3,' in metrics.read_text("utf-8"))
        closing.set()
        code = process.wait(60)
    finally:
        closing.set()
        process.terminate()

    last_step = json.loads(metrics.read_text("utf-8").splitlines()[-1])["step"]
    assert [int(path.stem) for path in run.glob("resume/*.safetensors")] == [last_step]
    assert len(list(run.glob("checkpoints/*.safetensors"))) == 1
    assert launcher or code == 128 + signal.SIGHUP


@pytest.mark.parametrize(("mode", "stops"), [("plain", "1"), pytest.param("nohup", "0", marks=posix)])
def test_a_log_file_is_still_written_and_nohup_is_obeyed(mode, stops, tmp_path):
    with (tmp_path / "log").open("wb") as log:
        subprocess.run(
            [sys.executable, "-c", STOPPABLE, ROOT / "cli/signals.py", mode], input=b"", stdout=log, check=True
        )
    assert (tmp_path / "log").read_text("utf-8").strip() == stops


@posix
def test_output_that_nobody_reads_any_more_is_no_error():
    words = [sys.executable, "-c", STOPPABLE, ROOT / "cli/signals.py", "plain"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
