"""All that watches a run on rank 0.

To add a callback, write a subclass of `RunCallback` in a file of its own, and import that file here.
"""

# Each registers itself on import, and they are called in this order.
# isort: off
from . import messages as messages
from . import triggers as triggers  # sets `should_save` and `should_preview` anew after each step
from . import mending as mending

# A callback that asks for a checkpoint or a preview goes here, and any other at the end.
from . import divergence as divergence  # it holds back a checkpoint that has gone bad
from . import timing as timing
from . import validation as validation  # before saving, which keeps the checkpoint with the best score
from . import picture_losses as picture_losses  # before saving, so that its file is never behind a checkpoint
from . import checkpointing as checkpointing
from . import publishing as publishing  # before the last preview, so that Cancel during that loses nothing
from . import previews as previews
from . import finishing as finishing  # after the slow ones, so that a press during those counts for this step
from . import stopping as stopping
from . import reporting as reporting

# isort: on
from .base import RUN_CALLBACKS

__all__ = ["RUN_CALLBACKS"]
