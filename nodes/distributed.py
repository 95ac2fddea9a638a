"""The base of the nodes that share their work among ranks."""

from typing import ClassVar

from comfy_api.latest import io

from ..training.distributed import DistributedState


class DistributedNode(io.ComfyNode):
    # ComfyUI calls a node's class, and passes it nothing but its inputs. So under torchrun, `load_nodes` gives the
    # state to a subclass.
    distributed: ClassVar[DistributedState] = DistributedState()
