"""Compiles each kind of block once, as a full graph."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, fx, nn

from .custom_ops import register_custom_ops
from .functionalise import make_out_of_place, return_written_inputs
from .tree import map_leaves

type Forward = Callable[..., Any]  # of a block, which may take and return anything


class NotCompiled(Exception):
    """This kind of block cannot be compiled. Nothing of it has run, so it can run eagerly."""


@dataclass(frozen=True)
class _Call:
    """The call of a block that is under way."""

    wrap: Callable[[Forward], Forward]
    writes: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # overwritten arguments, and their new values


def block_kind(block: nn.Module) -> tuple[object, ...]:
    """Blocks of one kind share their graphs."""
    layers = (vars(module).get("frozen_layer") for module in block.modules())
    return type(block), tuple(layer.signature for layer in layers if layer is not None)


class Compiler:
    def __init__(self, blocks: Mapping[str, nn.Module], dynamic_shapes: bool) -> None:
        """With `dynamic_shapes`, sizes are symbols from the start, and not after a second compilation."""
        register_custom_ops()
        self.kinds = {name: block_kind(block) for name, block in blocks.items()}
        self.failures: dict[Hashable, str] = {}  # why each such kind of block runs eagerly
        self.graphs = 0  # how many have been compiled
        self._dynamic_shapes = dynamic_shapes
        self._functions: dict[Hashable, tuple[CodeType, Forward]] = {}
        self._call: _Call | None = None

    @property
    def compiled_blocks(self) -> int:
        return sum(kind in self._functions and kind not in self.failures for kind in self.kinds.values())

    def run(
        self,
        name: str,
        forward: Forward,
        wrap: Callable[[Forward], Forward],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> object:
        """The output of a block's `forward`. `wrap` goes around its graph, to recompute that. Raises NotCompiled."""
        kind = self.kinds[name]
        if kind in self.failures:
            raise NotCompiled
        if isinstance(forward, MethodType):  # the module becomes an argument, so that one graph serves every block
            args = (forward.__self__, *args)
            forward = forward.__func__

        originals: dict[int, Tensor] = {}  # by the id of what the graph is given in their place

        def prepare(tensor: Tensor) -> Tensor:
            prepared = self._prepare_input(tensor)
            originals[id(prepared)] = tensor
            return prepared

        def original(tensor: Tensor) -> Tensor:
            return originals.get(id(tensor), tensor)

        call = self._call = _Call(wrap)
        try:
            with _without_torch_function_modes():
                inputs = map_leaves((args, kwargs), Tensor, prepare)
                output = self._function(kind)(forward, *inputs)
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            self.failures[kind] = str(error).strip().partition("\n")[0]
            raise NotCompiled from error
        finally:
            self._call = None
        # The model may count on a block's writes to its arguments. They are made here, where the guard sees them.
        for argument, value in call.writes:
            original(argument).copy_(value)
        return map_leaves(output, Tensor, original)

    def close(self) -> None:
        for code, _ in self._functions.values():
            torch._dynamo.reset_code(code)
        self._functions.clear()

    def _prepare_input(self, tensor: Tensor) -> Tensor:
        tensor = tensor.clone() if tensor.is_inference() else tensor.contiguous()
        if self._dynamic_shapes:
            axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
            torch._dynamo.maybe_mark_dynamic(tensor, axes)
        return tensor

    def _function(self, kind: Hashable) -> Forward:
        if kind not in self._functions:
            # Dynamo keeps its graphs, and its guesses at what varies, by code and name. So each kind gets its own.
            code = _run_block.__code__.replace(co_name=f"block_{id(self)}_{len(self._functions)}")
            compiled = torch.compile(FunctionType(code, globals()), fullgraph=True, backend=self._compile_graph)
            self._functions[kind] = code, compiled
        return self._functions[kind][1]

    def _compile_graph(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Forward:
        """Dynamo's backend."""
        from torch._inductor.compile_fx import compile_fx

        written = return_written_inputs(module.graph)
        make_out_of_place(module.graph)
        module.recompile()
        # A CUDA graph would replay without running the custom ops that fetch the weights.
        with _compiling_backward_now():
            compiled: Any = compile_fx(module, inputs, config_patches={"triton.cudagraphs": False})
        self.graphs += 1

        def graph(*flat_inputs: object) -> Sequence[Tensor]:
            with _without_torch_function_modes():
                return compiled(*flat_inputs)

        def run_graph(*flat_inputs: Tensor) -> Sequence[Tensor]:
            assert self._call is not None
            # Recomputation goes around the graph and not the block, so that it repeats this very graph.
            outputs = self._call.wrap(graph)(*flat_inputs)
            count = len(outputs) - len(written)
            overwritten = [flat_inputs[position] for position in written]
            self._call.writes.extend(zip(overwritten, outputs[count:], strict=True))
            return outputs[:count]

        return run_graph


def _run_block(forward: Forward, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    return forward(*args, **kwargs)


@contextmanager
def _without_torch_function_modes() -> Iterator[None]:
    """A graph has no writes for the mutation guard to follow, and Dynamo would trace into the guard."""
    with ExitStack() as stack:
        for _ in range(torch._C._len_torch_function_stack()):
            stack.enter_context(torch.overrides._pop_mode_temporarily())
        yield


def _compiling_backward_now() -> AbstractContextManager[object]:
    """Left to its first use, a backward graph could fail where there is no way back to eager. From PyTorch 2.9."""
    config = torch._functorch.config
    name = "force_non_lazy_backward_lowering"
    return config.patch({name: True} if hasattr(config, name) else {})
