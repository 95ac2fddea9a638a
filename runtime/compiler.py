"""Compiles each kind of block once, as a full graph."""

import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, fx, nn

from .functionalise import out_of_place, return_written_inputs
from .tree import map_leaves

type Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]


@contextmanager
def _unwatched() -> Iterator[None]:
    """A graph has no writes for the mutation guard to follow, and Dynamo would trace into the guard."""
    with ExitStack() as stack:
        for _ in range(torch._C._len_torch_function_stack()):
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        yield


def _run_block(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _eager_backward_lowering() -> Any:
    """Left to its first use, a backward graph could fail where there is no way back to eager. From PyTorch 2.9."""
    config = torch._functorch.config
    name = "force_non_lazy_backward_lowering"
    return config.patch({name: True} if hasattr(config, name) else {})


def compiler_is_present(device: torch.device) -> bool:
    if device.type == "cpu":
        return bool(shutil.which(os.environ.get("CXX") or ("cl" if os.name == "nt" else "g++")))
    return device.type in ("cuda", "xpu") and importlib.util.find_spec("triton") is not None


class Compiler:
    """A kind of block that cannot be compiled runs as before, and `failures` says why."""

    def __init__(
        self, blocks: Mapping[str, nn.Module], varied: bool, tidy: Callable[[Any], Any] = lambda value: value
    ) -> None:
        """With `varied`, sizes are symbols from the start. `tidy` strips an argument of what tells blocks apart."""
        importlib.import_module(".opaque", __package__)
        self._tidy = tidy
        self._varied, self.cuda_graphs = varied, False
        self.kinds = {name: _kind(block) for name, block in blocks.items()}
        self.failures: dict[Any, str] = {}
        self.graphs = 0
        self._functions: dict[Any, Any] = {}
        self._wrap: Wrap = lambda graph: graph
        self._writes: list[tuple[Tensor, Tensor]] = []  # the running block's arguments, and their new values

    @property
    def compiled_blocks(self) -> int:
        return sum(kind in self._functions and kind not in self.failures for kind in self.kinds.values())

    def _backend(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx

        written = return_written_inputs(module.graph)
        out_of_place(module.graph)
        module.recompile()
        with _eager_backward_lowering():
            compiled: Any = compile_fx(module, inputs, config_patches={"triton.cudagraphs": self.cuda_graphs})
        self.graphs += 1

        def graph(*flat: Any) -> Any:
            with _unwatched():
                return compiled(*flat)

        def call(*flat: Any) -> Any:
            # Recomputation goes around the graph and not the block, so that it repeats this very graph.
            outputs = self._wrap(graph)(*flat)
            count = len(outputs) - len(written)
            self._writes += zip((flat[position] for position in written), outputs[count:], strict=True)
            return outputs[:count]

        return call

    def _prepared(self, tensor: Tensor) -> Tensor:
        tensor = tensor.clone() if tensor.is_inference() else tensor.contiguous()
        if self._varied:
            torch._dynamo.maybe_mark_dynamic(tensor, [axis for axis, size in enumerate(tensor.shape) if size > 1])
        return tensor

    def _function(self, kind: Any) -> Callable[..., Any]:
        if kind not in self._functions:  # Dynamo keeps its graphs, and its guesses at what varies, by code and name
            code = _run_block.__code__.replace(co_name=f"block_{id(self)}_{len(self._functions)}")
            compiled = torch.compile(FunctionType(code, globals()), fullgraph=True, backend=self._backend)
            self._functions[kind] = code, compiled
        return self._functions[kind][1]

    def run(self, name: str, forward: Callable[..., Any], wrap: Wrap, args: Any, kwargs: Any) -> tuple[Any] | None:
        """The output of the block's `forward` in a tuple, or None if it has to run eagerly."""
        if (kind := self.kinds[name]) in self.failures:
            return None
        args, kwargs = tuple(map(self._tidy, args)), {key: self._tidy(value) for key, value in kwargs.items()}
        if isinstance(forward, MethodType):  # apart, so that one graph serves every block
            args = (forward.__self__, *args)
            forward = forward.__func__
        originals: dict[int, Tensor] = {}  # by the id of what the graph is given in their place

        def prepare(tensor: Tensor) -> Tensor:
            prepared = self._prepared(tensor)
            originals[id(prepared)] = tensor
            return prepared

        def original(tensor: Tensor) -> Tensor:
            return originals.get(id(tensor), tensor)

        self._wrap = wrap
        try:
            with _unwatched():
                inputs = map_leaves((args, kwargs), Tensor, prepare)
                output = self._function(kind)(forward, *inputs)
            # The caller may count on the block's writes to its arguments. Here the mutation guard sees them.
            for argument, value in self._writes:
                original(argument).copy_(value)
            return (map_leaves(output, Tensor, original),)
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            self.failures[kind] = str(error).strip().partition("\n")[0]
            return None
        finally:
            self._wrap, self._writes = lambda graph: graph, []

    def close(self) -> None:
        for code, _ in self._functions.values():
            torch._dynamo.reset_code(code)
        self._functions.clear()


def _kind(block: Any) -> Any:
    return type(block), tuple(m.frozen_layer.signature for m in block.modules() if "frozen_layer" in vars(m))
