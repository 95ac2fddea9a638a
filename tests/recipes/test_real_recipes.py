"""kohya_ss's presets and ai-toolkit's examples, from checkouts in the folder that GRAFT_TRAINERS names."""

import pytest
from recipe_kit import EXAMPLES, PRESETS, from_file, from_text, unsupported, validation_errors, with_trainers

pytestmark = with_trainers

UNSUPPORTED = {
    "iA3-Prodigy-sd15.json": {"LoRA_type"},
    "ia3-sd15.json": {"LoRA_type"},
}
REFUSED = {
    "train_lora_flex2_24gb.yaml": "no loaders",  # ComfyUI gives this model too few channels
    "train_slider.example.yml": "Slider template",
    "train_flex_redux.yaml": "trains no adapter",
    "train_full_fine_tune_flex.yaml": "trains no adapter",
    "train_full_fine_tune_lumina.yaml": "trains no adapter",
}


def test_the_other_presets_lose_nothing_that_changes_what_is_learnt():
    imported = {path.name: from_file(path) for path in PRESETS.glob("*.json")}
    assert len(imported) >= 31
    assert {name: unsupported(own) for name, own in imported.items() if unsupported(own)} == UNSUPPORTED
    assert {name: validation_errors(own.graph) for name, own in imported.items()} == {name: {} for name in imported}


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*train_*.y*ml")), ids=lambda path: path.name)
def test_an_example_of_ai_toolkit_loses_nothing_that_changes_what_is_learnt(path):
    if path.name in REFUSED:
        with pytest.raises(ValueError, match=REFUSED[path.name]):
            from_file(path)
        return
    # The example for OmniGen2 lacks a closing quote, so ai-toolkit cannot read it either.
    imported = from_text(path.name, path.read_text("utf-8").replace("/OmniGen2\n", '/OmniGen2"\n'))
    assert unsupported(imported) == set()
    assert validation_errors(imported.graph) == {}
