"""Sample prompts as kohya and ai-toolkit write them: a prompt, then options such as --w 832 --n blurry."""

import re
from collections.abc import Sequence

from .keys import Keys
from .recipe import Outcome

_OPTION = re.compile(r"\s+--(?=[a-z])", re.IGNORECASE)
_WHOLE_NUMBERS = {"w": "width", "h": "height", "s": "steps", "d": "seed", "f": "frames"}
# Their previews need a picture to start from, which the dataset has.
_GIVEN_A_PICTURE = ("Edit", "Kontext", "I2V")
SAMPLED_AS_USUAL = "Previews have the sampler and cfg that are usual for the model"


def take_prompts(keys: Keys, names: str, lines: Sequence[str]) -> None:
    """All previews share their options, so the first prompt's count."""
    if any(word in keys.recipe.model_name for word in _GIVEN_A_PICTURE):
        keys.map("", {"previews.prompts": ""})
        keys.harmless(
            names, "Previews are of the dataset's own samples. For others, connect pictures to Preview Settings"
        )
        return

    prompts = [_OPTION.split(" ".join(line.split())) for line in lines if line.strip() and not line.startswith("#")]
    settings: dict[str, object] = {"previews.prompts": "\n".join(prompt for prompt, *_ in prompts)}
    for option in prompts[0][1:] if prompts else ():
        letter, _, value = option.partition(" ")
        if letter in _WHOLE_NUMBERS and re.fullmatch("[0-9]{1,18}", value):
            settings[f"previews.{_WHOLE_NUMBERS[letter]}"] = int(value)
        elif letter == "n":
            settings["previews.negative"] = value
    keys.map(names, settings)
    if sum(len(options) for _, *options in prompts) >= len(settings):
        keys.judge(names, Outcome.MAPPED, "with only the first prompt's size, steps, seed, frames and negative")
