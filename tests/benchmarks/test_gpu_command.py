"""`dev.py gpu`: its parts keep to their time and lose nothing, and it leaves no test out."""

import re
import subprocess
import sys

import gpu
import psutil
import pytest
from bootstrap import ROOT


def job(code):
    return gpu.Job("A job", ["-c", code])


HANGS = job(
    "import subprocess, sys, time\n"
    "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'])\n"
    "print('child', child.pid)\n"
    "time.sleep(600)"
)


def part(jobs, first, seconds):
    lines = []
    return *gpu.run_part(jobs, first, seconds, lines.append), "".join(lines)


def test_a_failed_job_is_reported_and_the_next_one_runs():
    following, passed, text = part([job("raise OSError('no gpu')"), job("print('café')")], 1, 300)
    assert (following, passed) == (3, False)
    assert re.search(r"OSError: no gpu.*FAILED.*café.*Done", text, re.DOTALL)


def test_a_job_that_is_cut_off_keeps_its_output_leaves_no_process_and_gets_one_whole_part():
    jobs = [job("pass"), HANGS, job("pass")]
    following, passed, text = part(jobs, 1, 4)
    assert (following, passed) == (2, True)
    following, passed, text = part(jobs, 2, 4)
    assert (following, passed) == (3, False) and "cut off" in text
    child = int(re.search(r"^child (\d+)", text, re.MULTILINE)[1])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_every_file_with_gpu_tests_is_in_a_job():
    words = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "gpu"]
    found = subprocess.run(words, cwd=ROOT, capture_output=True, encoding="utf-8", check=True).stdout
    listed = {name for names in gpu.TESTS.values() for name in names}
    assert set(re.findall(r"^tests/(?:\w+/)?test_(\w+)\.py::", found, re.MULTILINE)) == listed
