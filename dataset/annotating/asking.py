"""Captions each item with what a vision-language model answers to an instruction."""

from collections.abc import Callable, Sequence

from torch import Tensor

from ...storage import digest
from ..items import Item
from ..media.pictures import to_tensor
from ..media.video import is_video
from . import views
from .answers import caption_in
from .captions import CaptionTask
from .instructions import CaptionSettings
from .records import Outcome
from .task import Answer

type Ask = Callable[[str, Tensor], tuple[str, bool]]  # a prompt and pictures, to an answer and whether it was cut off


class InstructionTask(CaptionTask):
    def __init__(self, node_id: str, model_recipe: str, settings: CaptionSettings) -> None:
        # Only what the user chose, so that a release with better wording or more settings replaces no captions.
        recipe = digest(model_recipe, settings.model_dump(exclude={"write"}, exclude_defaults=True))
        super().__init__(node_id, recipe, "replace")
        self._settings = settings
        self._is_edit = settings.instruction == "edit pair"

    def obstacle(self, item: Item) -> str:
        if self._is_edit and not views.controls_of(item):
            return "it has no control picture to compare with"
        return super().obstacle(item)

    def may_overwrite(self, item: Item, earlier: Sequence[Outcome]) -> bool:
        return self._settings.write == "all captions"

    def picture_count(self, item: Item) -> int:
        """The most that the model is shown at once."""
        if self._is_edit:
            return len(views.controls_of(item)) + 1
        return self._settings.frames if is_video(item.source) else 1

    def answer(self, item: Item, ask: Ask) -> Answer:
        """Raises Unusable."""
        settings = self._settings
        if self._is_edit:
            shown = views.edit_pair(item, settings.size)
        else:
            shown = views.as_trained(item, settings.size, settings.frames)
        text, is_cut_off = ask(settings.prompt(is_video(item.source)), to_tensor(shown))
        caption = caption_in(text, is_cut_off, is_tags=settings.instruction == "tags")
        if not is_cut_off:
            return Answer(caption)
        if caption:
            return Answer(caption, f"Cut off at max_length, {settings.max_length} tokens")
        return Answer(caption, f"No caption came within max_length, {settings.max_length} tokens")
