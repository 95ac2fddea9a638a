"""The adapter algorithms, the layers that they go on, and the files that they become. Plain PyTorch.

To add an algorithm, write a subclass of `Adapter` in a file of its own, and import that file here. Then
`python scripts/dev.py generate help` puts it into the node's help page.
"""

# Each registers itself on import, and this is the order of the menu.
# isort: off
from . import lora as lora
from . import loha as loha
from . import lokr as lokr
from . import oft as oft
from . import dora as dora
from . import boft as boft

# isort: on
from .base import ALGORITHMS, Adapter, default_learning_rate

__all__ = ["ALGORITHMS", "Adapter", "default_learning_rate"]
