"""Other people's node packs. A test that needs one runs if it is in the custom_nodes folder of COMFYUI_DIR."""

import importlib.util
import shutil
import sys

import pytest
from bootstrap import COMFYUI


def folder(name):
    for path in (COMFYUI / "custom_nodes").glob("*"):
        if path.name.lower() == name.lower():
            return path
    pytest.skip(f"needs {name} in ComfyUI's custom_nodes")


def nodes(name):
    """Its node classes, in this process. Only for a pack that changes nothing in ComfyUI as it loads."""
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, folder(name) / "__init__.py")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name].NODE_CLASS_MAPPINGS


def install(name, base):
    """For a server with this base folder. A copy, since packs write beside their own files."""
    shutil.copytree(folder(name), base / "custom_nodes" / name, ignore=shutil.ignore_patterns(".git", "web", "docs"))
