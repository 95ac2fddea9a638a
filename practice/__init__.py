"""The built-in practice model: its weights, its dataset, and the script that makes both."""

from pathlib import Path

WEIGHTS = Path(__file__).parent / "practice.safetensors"
DATASET = Path(__file__).parent / "toadstools"
