"""The optimisers, their learning rates and schedules, and the moving average of the weights.

To add an optimiser, write a subclass of `OptimizerRecipe` in a file of its own, and import that file here. Then
`python scripts/dev.py generate help` puts it into the node's help page.
"""

# Each registers itself on import, and this is the order of the menu.
# isort: off
from . import adamw as adamw
from . import adafactor as adafactor
from . import prodigy as prodigy
from . import muon as muon
from . import schedule_free as schedule_free
from . import sgd as sgd
from . import lion as lion

# isort: on
from .arguments import format_arguments, parse_arguments
from .base import OPTIMIZERS, optimizer_problem

__all__ = ["OPTIMIZERS", "format_arguments", "optimizer_problem", "parse_arguments"]
