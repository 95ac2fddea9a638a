"""What users install: the registry's archive, a wheel, and a git URL. The slow tests take the last commit."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

import harness
import pytest
from bootstrap import COMFYUI, ROOT
from comfy_config.config_parser import extract_node_configuration

from graft.host import version

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
ADDED_TO_COMFYUI = {"prodigyopt", "schedulefree", "nvidia-ml-py"}
FOR_DEVELOPMENT = re.compile(r"(benchmarks|scripts|tests)/.*|(.*/)?\..*|.*\.ts")


def requirements(folder):
    lines = (folder / "requirements.txt").read_text("utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def run(*words, folder=ROOT):
    done = subprocess.run(words, cwd=folder, capture_output=True, encoding="utf-8")
    assert not done.returncode, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def tracked_files(folder):
    return set(run("git", "ls-files", "-z", folder=folder).rstrip("\0").split("\0"))


def test_the_distribution_has_a_name_of_its_own_and_the_version_that_reports_give():
    project = PYPROJECT["project"]
    assert (project["name"], project["version"]) == ("comfyui-graft", version.GRAFT)  # `graft` on PyPI is another's


def test_comfyui_reads_the_same_requirements_from_pyproject_as_its_manager_does_from_the_text_file():
    assert extract_node_configuration(str(ROOT)).project.dependencies == requirements(ROOT)


def test_no_requirement_has_a_version_that_could_move_one_of_comfyuis():
    assert all(re.fullmatch(r"[\w-]+", line) for line in requirements(ROOT))
    theirs = {re.match(r"[\w-]*", line)[0].lower() for line in requirements(COMFYUI)}
    theirs |= {"charset-normalizer", "regex"}  # through requests and transformers
    assert set(requirements(ROOT)) - theirs == ADDED_TO_COMFYUI


def test_every_folder_that_runs_is_listed_for_the_wheel():
    folders = {path.parent.name for path in ROOT.glob("*/__init__.py")} | {"web", "example_workflows"}
    assert set(PYPROJECT["tool"]["setuptools"]["package-data"]["graft"]) == {f"{name}/**" for name in folders}


def test_the_icon_is_a_square_that_the_registry_takes():
    icon = ElementTree.parse(ROOT / "docs/icon.svg").getroot()
    assert int(icon.get("width")) == int(icon.get("height")) <= 400


class Environment:
    """A new virtual environment."""

    def __init__(self, folder):
        run(sys.executable, "-m", "venv", folder)
        self.folder = folder
        self.programs = folder / ("Scripts" if os.name == "nt" else "bin")

    def pip(self, *words):
        return run(self.programs / "python", "-m", "pip", *words, folder=self.folder)

    def versions(self):
        return {package["name"]: package["version"] for package in json.loads(self.pip("list", "--format=json"))}

    def borrow_comfyuis_packages(self, links):
        """All of this Python's packages, but for those that Graft has to bring.

        Their links are in a folder outside the environment, where pip does not write.
        """
        links.mkdir()
        left_out = {file.parts[0] for name in ADDED_TO_COMFYUI for file in metadata.files(name)}
        for path in Path(sysconfig.get_path("purelib")).iterdir():
            if path.name not in left_out:
                (links / path.name).symlink_to(path)
        (next(self.folder.glob("**/site-packages")) / "borrowed.pth").write_text(str(links), "utf-8")


@pytest.fixture(autouse=True)
def away_from_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    run("git", "clone", ROOT, folder := tmp_path_factory.mktemp("clone"))
    return folder


@pytest.fixture(scope="module")
def comfy_node(clone, tmp_path_factory):
    """Runs `comfy node` in the clone, with no telemetry, and with its settings in a temporary folder."""
    environment = Environment(tmp_path_factory.mktemp("comfy-cli"))
    environment.pip("install", "--no-compile", *PYPROJECT["dependency-groups"]["publish"])
    home = str(tmp_path_factory.mktemp("home"))

    def call(command):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("HOME", "USERPROFILE"):
                patch.setenv(name, home)
            for name in ("DO_NOT_TRACK", "COMFY_NO_UPDATE_CHECK"):
                patch.setenv(name, "1")
            return run(environment.programs / "comfy", "--skip-prompt", "--no-json", "node", command, folder=clone)

    return call


@pytest.fixture(scope="module")
def archive(comfy_node, clone):
    comfy_node("pack")
    return clone / "node.zip"


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{clone.as_uri()}", folder=folder)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
def test_the_registrys_own_validation_passes_without_a_warning(comfy_node):
    output = comfy_node("validate")
    assert "All validation checks passed" in output and "warning" not in output.lower()


@pytest.mark.slow
def test_the_archive_and_the_wheel_hold_all_that_runs_and_nothing_for_development(archive, wheel, clone):
    in_folders = {name for name in tracked_files(clone) if "/" in name and not FOR_DEVELOPMENT.fullmatch(name)}
    modules = {path.name for path in clone.glob("*.py")}
    beside = {"pyproject.toml", "requirements.txt", "README.md", "CHANGELOG.md", "LICENSE"}
    assert set(zipfile.ZipFile(archive).namelist()) == in_folders | modules | beside

    in_wheel = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert in_wheel == {f"graft/{name}" for name in in_folders | modules if not name.startswith("docs/")}


def train_the_practice_template(environment, base, pack, chromium, monkeypatch):
    """Opens it in the editor, from a server whose only Graft is the installed one. Returns the adapter."""
    import editor

    with monkeypatch.context() as patch:
        patch.setattr(harness, "install_pack", lambda base: None)
        patch.setattr(sys, "executable", str(environment.programs / "python"))
        server = harness.Server(base)
    with server:
        template = server.get(f"/api/workflow_templates/{pack}/Practice.json")
        page = editor.open_editor(chromium, server)
        page.evaluate("async (template) => void (await app.loadGraphData(template))", template)
        graph = page.evaluate("async () => (await app.graphToPrompt()).output")
        assert any(name.lower().startswith("graft") for name in page.evaluate("app.extensions.map((own) => own.name)"))
        page.close()

        for node in graph.values():
            if "steps" in node["inputs"]:
                node["inputs"]["steps"] = 5
        server.run(graph)
    return next(base.glob("output/loras/*.safetensors"))


@pytest.fixture
def comfyuis_python(tmp_path):
    environment = Environment(tmp_path / "env")
    environment.borrow_comfyuis_packages(tmp_path / "borrowed")
    return environment


def added_by(install, environment):
    """The packages that `pip install` adds. It must leave all others as they were."""
    before = environment.versions()
    environment.pip("install", *install)
    after = environment.versions()
    assert after.items() >= before.items()
    return after.keys() - before.keys()


@pytest.mark.slow
def test_unpacked_as_the_manager_does_it_trains_the_practice_template(
    archive, comfyuis_python, tmp_path, chromium, monkeypatch
):
    base = tmp_path / "ComfyUI"
    pack = base / "custom_nodes/comfyui-graft"
    zipfile.ZipFile(archive).extractall(pack)
    assert added_by(["-r", pack / "requirements.txt"], comfyuis_python) == ADDED_TO_COMFYUI

    adapter = train_the_practice_template(comfyuis_python, base, pack.name, chromium, monkeypatch)
    python = comfyuis_python.programs / "python"
    assert "Steps: 5" in run(python, "-m", pack.name, "inspect", adapter, folder=pack.parent)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_by_pip_it_links_itself_and_trains_the_practice_template(
    source, wheel, clone, comfyuis_python, tmp_path, chromium, monkeypatch
):
    def graft(*words):
        return run(comfyuis_python.programs / "graft", *words, folder=tmp_path)

    requirement = wheel if source == "wheel" else f"git+{clone.as_uri()}"
    assert added_by([requirement], comfyuis_python) == {"comfyui-graft", *ADDED_TO_COMFYUI}

    base = tmp_path / "ComfyUI"
    (base / "comfy").mkdir(parents=True)
    (base / "main.py").touch()
    graft("link", base)
    adapter = train_the_practice_template(comfyuis_python, base, "graft", chromium, monkeypatch)
    assert "Steps: 5" in graft("inspect", adapter)

    workflow = base / "custom_nodes/graft/practice/workflow.json"
    graft("run", workflow, "--set=steps=3", "--set=name=shell", "--comfyui", COMFYUI, "--base-directory", base)
    assert "Steps: 3" in graft("inspect", base / "output/loras/shell.safetensors")
