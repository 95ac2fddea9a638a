"""Compiles each kind of block once, as a full graph."""

import importlib.util
import operator
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, fx, nn

from .tree import map_leaves

Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]
_OPERATORS = {operator.iadd: "add", operator.isub: "sub", operator.imul: "mul", operator.itruediv: "div"}
_METHODS = {"add_", "sub_", "mul_", "div_", "addcmul_", "addmm_", "clamp_", "masked_fill_"}


def _memory(node: fx.Node) -> Any:
    value = node.meta.get("example_value")
    return value.untyped_storage() if isinstance(value, Tensor) else None


def out_of_place(graph: fx.Graph) -> None:
    """Rewrites `x += y` wherever nothing else sees x's memory afterwards.

    Autograd's tracing would refuse to overwrite a saved tensor. What is left in place, it still checks.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        method = _OPERATORS.get(node.target) or (node.target in _METHODS and str(node.target)[:-1])
        if not method or not isinstance(target := node.args[0], fx.Node) or (memory := _memory(target)) is None:
            continue
        here = position[node]
        sharing = [
            other for other in position if position[other] < here and other is not target and _memory(other) is memory
        ]
        if any(position.get(user, 0) > here for other in sharing for user in other.users):
            continue
        with graph.inserting_before(node):
            made = graph.call_method(method, node.args, node.kwargs)
            result = graph.call_method("to", (made, target.meta["example_value"].dtype))
        result.meta["example_value"], position[result] = node.meta["example_value"], here
        node.replace_all_uses_with(result)
        target.replace_all_uses_with(result, lambda user: position.get(user, 0) > here)  # noqa: B023
        graph.erase_node(node)
        del position[node]


@contextmanager
def _unwatched() -> Iterator[None]:
    """A graph has no writes for the mutation guard to follow, and Dynamo would trace into the guard."""
    with ExitStack() as stack:
        for _ in range(torch._C._len_torch_function_stack()):
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        yield


def _run_block(block: nn.Module, args: Any, kwargs: Any) -> Any:
    return type(block).forward(block, *args, **kwargs)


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
        self._blocks, self._varied, self.cuda_graphs = blocks, varied, False
        self.kinds = {name: _kind(block) for name, block in blocks.items()}
        self.failures: dict[Any, str] = {}
        self.graphs = 0
        self._functions: dict[Any, Any] = {}
        self._wrap: Wrap = lambda graph: graph

    def _backend(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx

        out_of_place(module.graph)
        module.recompile()
        # Left to its first use, the backward graph could fail where there is no way back to eager.
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            compiled: Any = compile_fx(module, inputs, config_patches={"triton.cudagraphs": self.cuda_graphs})
        self.graphs += 1

        def graph(*flat: Any) -> Any:
            with _unwatched():
                return compiled(*flat)

        # Recomputation goes around the graph and not the block, so that it repeats this very graph.
        return lambda *flat: self._wrap(graph)(*flat)

    def _prepared(self, tensor: Tensor) -> Tensor:
        tensor = tensor.clone() if tensor.is_inference() else tensor.contiguous()
        if self._varied:
            torch._dynamo.maybe_mark_dynamic(tensor, [axis for axis, size in enumerate(tensor.shape) if size > 1])
        return tensor

    def run(self, name: str, wrap: Wrap, args: Any, kwargs: Any) -> tuple[Any] | None:
        """The block's output in a tuple, or None if it has to run eagerly."""
        if (kind := self.kinds[name]) in self.failures:
            return None
        if kind not in self._functions:  # Dynamo keeps its graphs, and its guesses at what varies, by code and name
            code = _run_block.__code__.replace(co_name=f"block_{id(self)}_{len(self._functions)}")
            self._functions[kind] = (
                code,
                torch.compile(FunctionType(code, globals()), fullgraph=True, backend=self._backend),
            )
        self._wrap = wrap
        args, kwargs = tuple(map(self._tidy, args)), {key: self._tidy(value) for key, value in kwargs.items()}
        try:
            with _unwatched():
                return (
                    self._functions[kind][1](self._blocks[name], *map_leaves((args, kwargs), Tensor, self._prepared)),
                )
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            self.failures[kind] = str(error).strip().partition("\n")[0]
            return None
        finally:
            self._wrap = lambda graph: graph

    def close(self) -> None:
        for code, _ in self._functions.values():
            torch._dynamo.reset_code(code)
        self._functions.clear()


def _kind(block: Any) -> Any:
    return type(block), tuple(m.frozen_layer.signature for m in block.modules() if "frozen_layer" in vars(m))
