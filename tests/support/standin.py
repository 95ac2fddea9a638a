"""A strict stand-in for a GPU, registered with PyTorch as the device type `standin`.

Its tensors are ordinary tensors whose kernels run on the CPU, so its numbers are the CPU's. As a gpu
does, it refuses to mix devices, runs out of memory, and has streams: touching memory that another
stream has used, without having waited for it, raises. When `tracing`, it holds shapes and no data.
"""

import contextlib
import threading
import types
import weakref
from collections import Counter
from dataclasses import dataclass, field
from functools import cache, partial
from unittest.mock import patch

import torch
from torch.utils import backend_registration

# PyTorch takes one kind of accelerator at a time.
POSSIBLE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend") and not torch.cuda.is_available()
aten = torch.ops.aten
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_READING = {aten._local_scalar_dense.default, aten.equal.default, aten.nonzero.default}
_lock, _thread = threading.RLock(), threading.local()
_memory = weakref.WeakKeyDictionary()  # by device storage
_pinned = weakref.WeakKeyDictionary()  # by host storage: the latest copy out of it


class Observer:
    """Is told all that the device does, so that a benchmark can keep its time. This one keeps none."""

    def kernel(self, stream, operation, args, result):
        """The tensors are those behind the device's."""

    def transfer(self, stream, size, pinned):
        """So many bytes between the host and the device."""

    def moment(self, stream):
        """When the stream's work so far will be done."""
        return 0

    def stream_waits(self, stream, moment):
        pass

    def host_waits(self, moment):
        pass


@dataclass
class GPU:
    observer: Observer = field(default_factory=Observer)
    capacity: float = 2**40
    tracing: bool = False
    fused_attention: bool = True  # many AMD GPUs and Macs have none
    fraction: float = 2**64 / 2**40  # as cudaMallocAsync reports no limit
    held: int = 0
    peak: int = 0  # since the product last reset it
    highest: int = 0  # ever
    pinned: int = 0
    copied_in: int = 0
    copied_in_on_side_streams: int = 0
    copied_out: int = 0
    waits: int = 0  # times that the host has waited for the main stream
    host_knows: Counter = field(default_factory=Counter)  # by stream: how much of its work has been waited for


gpu = GPU()


class Stream:
    """Knows, as a vector clock, how much of each stream's work comes before its own next piece."""

    def __init__(self, device=None):
        self.clock = Counter()

    def wait_event(self, event):
        self.clock |= event.clock
        gpu.observer.stream_waits(self, event.moment)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def record_event(self):
        with _lock:
            return Event(self.clock | gpu.host_knows, gpu.observer.moment(self))

    def synchronize(self):
        self.record_event().synchronize()


@dataclass
class Event:
    clock: Counter
    moment: float

    def synchronize(self):
        with _lock:
            gpu.host_knows |= self.clock
            gpu.observer.host_waits(self.moment)


_main = Stream()


def _current_stream(device=None):
    return getattr(_thread, "stream", _main)


@contextlib.contextmanager
def _on_stream(stream):
    previous, _thread.stream = _current_stream(), stream
    try:
        yield
    finally:
        _thread.stream = previous


class _Memory:
    def __init__(self, data):
        self.data, self.gpu, self.size = data, gpu, 0
        self.reads, self.writes = {}, {}  # by stream: the time of the latest

    def account(self):
        size = -(-self.data.nbytes() // 512) * 512  # as CUDA's allocator rounds
        if size > self.size and self.gpu.held + size - self.size > gpu.capacity * min(1, gpu.fraction):
            raise torch.OutOfMemoryError(f"The stand-in device is out of memory, with {gpu.held:,} bytes held.")
        self.gpu.held += size - self.size
        self.size, gpu.peak, gpu.highest = size, max(gpu.peak, gpu.held), max(gpu.highest, gpu.held)

    def touch(self, stream, writing):
        for other, time in [*self.writes.items(), *(self.reads.items() if writing else ())]:
            if time > max(stream.clock[other], gpu.host_knows[other]):
                raise RuntimeError("Device memory was used before another stream's work on it was waited for.")
        (self.writes if writing else self.reads)[stream] = stream.clock[stream]

    def __del__(self):
        self.gpu.held -= self.size


def _is_ours(value):
    return isinstance(value, torch.Tensor) and value.is_standin


def _behind(tensor):
    data = _memory[tensor.untyped_storage()].data
    plain = torch.empty(0, dtype=tensor.dtype, device=data.device)
    plain.set_(data, tensor.storage_offset(), tensor.size(), tensor.stride())  # a GGUF tensor has its own `shape`
    torch._C._set_conj(plain, tensor.is_conj())
    return plain


def _point_at(tensor, plain):
    """Make a device tensor stand for this one."""
    data, storage = plain.untyped_storage(), tensor.untyped_storage()
    memory = _memory.get(storage)
    if memory is None or memory.data is not data or storage.nbytes() != data.nbytes():
        memory = memory if memory and memory.data is data else _Memory(data)
        memory.account()
        storage = torch._C._construct_storage_from_data_pointer(data.data_ptr() or 64, tensor.device, data.nbytes())
        _memory[storage] = memory
    set_ = aten.set_.source_Storage_storage_offset
    set_.redispatch(_CPU, tensor, storage, plain.storage_offset(), plain.shape, plain.stride())
    memory.touch(_current_stream(), writing=True)
    return tensor


@cache
def _layout(operation):
    """The argument names that it writes, that may be indices on the host, and that are tensors."""
    arguments = operation._schema.arguments
    return (
        [argument.name for argument in arguments],
        {argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write},
        {"indices"} if "index" in operation.__name__ else set(),
        {argument.name for argument in arguments if str(argument.type) == "Tensor"},
    )


def _run(operation, *args, **kwargs):
    backing, (names, written, indices, tensors) = "meta" if gpu.tracing else "cpu", _layout(operation)
    pairs, call = {}, operation

    def unwrap(name, value):
        nonlocal call
        if isinstance(value, list | tuple):
            return [unwrap(name, item) for item in value]
        if _is_ours(value):
            _memory[value.untyped_storage()].touch(stream, name in written)
            plain = _behind(value)
            pairs[id(plain)] = value, plain
            return plain
        if isinstance(value, torch.Tensor) and value.ndim and name not in indices:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got {value.device}.")
        if name in tensors and isinstance(
            value, int | float
        ):  # was wrapped in a tensor; bare, it is another overload's
            call = operation.overloadpacket
        return backing if isinstance(value, torch.device) else value

    def wrap(value):
        if isinstance(value, list | tuple):
            return type(value)(map(wrap, value))
        if not isinstance(value, torch.Tensor):
            return value
        return pairs[id(value)][0] if id(value) in pairs else _point_at(_blank(value.dtype), value)

    with _lock:
        stream = _current_stream()
        stream.clock[stream] += 1
        try:
            args, kwargs = list(map(unwrap, names, args)), {name: unwrap(name, value) for name, value in kwargs.items()}
            if operation in _READING:
                gpu.waits += 1
                gpu.observer.host_waits(gpu.observer.moment(stream))
                if gpu.tracing:
                    return True
            result = call(*args, **kwargs)
            gpu.observer.kernel(stream, operation, args, result)
            for tensor, plain in pairs.values():
                if tensor.shape != plain.shape:  # resized as an `out`
                    _point_at(tensor, plain)
            return wrap(result)
        finally:
            pairs.clear()  # the two functions above refer to themselves, and so outlive this call


def _blank(dtype):
    return torch._C._acc.create_empty_tensor((0,), dtype)


def _copy(target, source, non_blocking=False):
    if _is_ours(target) and _is_ours(source):
        return _run(aten.copy_.default, target, source)
    with _lock:
        stream = _current_stream()
        stream.clock[stream] += 1
        ours = target if _is_ours(target) else source
        _memory[ours.untyped_storage()].touch(stream, writing=ours is target)
        if ours is target:
            _behind(target).copy_(source)
            gpu.copied_in += source.nbytes
            gpu.copied_in_on_side_streams += source.nbytes * (stream is not _main)
        else:
            if not gpu.tracing:
                target.copy_(_behind(source))
            elif target.numel() < 2**21:  # nothing reads a larger one, which is an offloaded activation
                target.fill_(1)
            gpu.copied_out += source.nbytes
            if non_blocking:
                raise RuntimeError("The stand-in cannot tell when the host reads a copy that it has not waited for.")
        gpu.observer.transfer(stream, source.nbytes, pinned=source.untyped_storage() in _pinned)
        if non_blocking and (storage := source.untyped_storage()) in _pinned:
            other, time, version = _pinned[storage]
            if time > gpu.host_knows[other] and version != source._version:
                raise RuntimeError("Pinned memory was overwritten while a copy out of it could still be running.")
            _pinned[storage] = stream, stream.clock[stream], source._version
        else:
            gpu.waits += not non_blocking
            stream.synchronize()
    return target


def _pin(tensor):
    pinned = tensor.clone()
    _pinned[pinned.untyped_storage()] = _main, 0, 0
    gpu.pinned += pinned.nbytes
    return pinned


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    """Fused, as on a gpu: no matrix of scores is held."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    fits = query.ndim == 4 and query.shape[-1] == value.shape[-1] and len(query) == len(key)
    if not (fits and gpu.fused_attention):
        arguments = query, key, value, attn_mask, dropout_p, is_causal
        return aten._scaled_dot_product_attention_math(*arguments, scale=scale, enable_gqa=enable_gqa)[0]
    if attn_mask is not None:
        attn_mask = attn_mask[(None,) * (4 - attn_mask.ndim)]
    fused = aten._scaled_dot_product_flash_attention_for_cpu
    tensors = (tensor if tensor.stride(-1) == 1 else tensor.contiguous() for tensor in (query, key, value))
    return fused(*tensors, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)[0]


def _set_fraction(fraction, device=None):
    if not (isinstance(fraction, float) and 0 <= fraction <= 1):
        raise ValueError(f"Invalid fraction value: {fraction}")
    gpu.fraction = fraction


def _device_module():
    module = types.ModuleType("torch.standin")
    vars(module).update(
        Stream=Stream,
        current_stream=_current_stream,
        stream=_on_stream,
        synchronize=lambda device=None: _main.synchronize(),
        mem_get_info=lambda device=None: (gpu.capacity - gpu.held, gpu.capacity),
        memory_allocated=lambda device=None: gpu.held,
        memory_reserved=lambda device=None: gpu.held,
        max_memory_allocated=lambda device=None: gpu.peak,
        reset_peak_memory_stats=lambda device=None: setattr(gpu, "peak", gpu.held),
        get_per_process_memory_fraction=lambda device=None: gpu.fraction,
        set_per_process_memory_fraction=_set_fraction,
        empty_cache=lambda: None,
        is_available=lambda: False,  # so that nothing picks it by itself
        is_initialized=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 1,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: None,
    )
    return module


def register():
    """Must come before the first backward pass of the process."""
    backend_registration._setup_privateuseone_for_python_backend("standin", _device_module())
    library = _libraries[0] = torch.library.Library("aten", "IMPL")
    also = ["convolution", "convolution_backward", "_foreach_norm.Scalar"]
    for name in {*torch._C._dispatch_get_registrations_for_dispatch_key("CPU"), *(f"aten::{n}" for n in also)}:
        space, _, name = name.partition("::")
        packet, _, overload = name.partition(".")
        if space != "aten" or torch._C._dispatch_has_kernel_for_dispatch_key(
            f"aten::{name}", "CompositeImplicitAutograd"
        ):
            continue
        operation = getattr(getattr(aten, packet), overload or "default")
        shapes_only = operation.is_view or packet in ("set_", "is_set_to")
        library.impl(
            name, partial(operation.redispatch, _CPU) if shapes_only else partial(_run, operation), "PrivateUse1"
        )
    library.impl("copy_", _copy, "PrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl("scaled_dot_product_attention", _attention, key)


_libraries = [None]


@contextlib.contextmanager
def plugged_in(**settings):
    """A new, empty gpu."""
    global gpu
    gpu = GPU(host_knows=Counter(gpu.host_knows), **settings)
    with patch.object(torch.Tensor, "pin_memory", _pin):
        yield gpu
