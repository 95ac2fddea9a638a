"""What previews take from the training data: the trigger, and whole samples where no prompt is typed."""

from collections.abc import Iterable
from contextlib import closing

from ..dataset.data import Data, Example
from ..dataset.given import Given
from ..dataset.inputs import given_by
from ..dataset.media.cuts import Unusable
from ..dataset.media.decode import decode_cuts
from .automatic import commonest_size
from .sources import Sockets

_PLACEHOLDER = "[trigger]"
_COUNT = 2


def with_trigger(prompts: str, triggers: Iterable[str]) -> str:
    """Of several triggers it takes the first in the alphabet, so that a stored run gives the same."""
    return prompts.replace(_PLACEHOLDER, min(filter(None, map(str.strip, triggers)), default=""))


def own_samples(data: Data) -> tuple[str, Sockets]:
    """The captions of a few samples, one to a line, and the pictures that the model is given with them."""
    examples = _chosen(data)
    givens = [_given(example) for example in examples]
    sockets = Sockets(
        controls=list(zip(*(given.controls for given in givens), strict=True)),
        control_video=[given.control_video for given in givens if given.control_video is not None],
        first_frame=[given.first_frame for given in givens if given.first_frame is not None],
        last_frame=[given.last_frame for given in givens if given.last_frame is not None],
    )
    return "\n".join(" ".join(example.caption.split()) for example in examples), sockets


def _chosen(data: Data) -> list[Example]:
    """They have the previews' size, and inputs of one kind. Those that are held out come first."""
    size = commonest_size(data)
    examples = [
        example
        for example in (*data.with_role("validation"), *data.with_role("train"))
        if example.cut and example.caption.strip() and size in (None, example.cut.crop.size)
    ]

    def kind(example: Example) -> object:
        return example.inputs, example.cut and len(example.cut.controls)

    return [example for example in examples if kind(example) == kind(examples[0])][:_COUNT]


def _given(example: Example) -> Given:
    assert example.cut
    if example.cut.excerpt or not example.inputs:
        return Given()
    with closing(decode_cuts([example.cut])) as results:
        cut, decoded = next(results)
    if isinstance(decoded, Unusable):
        raise ValueError(f"{example.name} cannot be previewed: {decoded}. Type `prompts` into Preview Settings.")
    return given_by(cut, decoded, example.inputs)
