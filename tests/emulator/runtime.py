"""The functions of `torch.cuda`, which a CPU build has nothing behind."""

from contextlib import contextmanager
from types import SimpleNamespace

import torch

from tests.emulator.library import device as _device

NAME = "emulated GPU"
COUNT = 2

_dropout_states = {}


def usage(device=None):
    """The device's bytes: `allocated`, `peak`, and `capacity`, which a test may lower."""
    return _device.usage_of(_index(device)).contents


def _index(device):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is not None and index not in range(COUNT):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return _device.get_device() if index is None else index


def _exchange_device(index):
    if index < 0:
        return -1
    before = _device.get_device()
    _device.set_device(_index(index))
    return before


def _synchronize(device=None):
    if _device.raises_at_waits():
        raise RuntimeError("called a synchronizing CUDA operation, torch.cuda.synchronize")
    _device.finish_downloads(_index(device))


def _reset_peak(device=None):
    usage(device).peak = usage(device).allocated


def _free_and_total(device=None):
    return usage(device).capacity - usage(device).allocated, usage(device).capacity


@contextmanager
def device_generator(device=None):
    """In the block, the host's generator has the device's state."""
    _device.swap_generator(_index(device))
    try:
        yield torch.default_generator
    finally:
        _device.swap_generator(_index(device))


def _with_generator(method, device, *arguments):
    with device_generator(device) as generator:
        return getattr(generator, method)(*arguments)


def _set_generator(method, device, value):
    _dropout_states.pop(_index(device), None)
    _with_generator(method, device, value)


def _manual_seed_all(seed):
    for index in range(COUNT):
        _set_generator("manual_seed", index, seed)


@contextmanager
def cudnn_dropout(device):
    """In the block, the host's generator has the state of cuDNN's dropout.

    `get_rng_state` leaves that state out. It is seeded from the device's generator at its first
    use after that generator was seeded or set.
    """
    if device.index not in _dropout_states:
        seed = torch.empty((), dtype=torch.int64, device=device).random_().item()
        _dropout_states[device.index] = torch.Generator().manual_seed(seed).get_state()
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(_dropout_states[device.index])
        yield
        _dropout_states[device.index] = torch.get_rng_state()


def _properties(device=None):
    """A card so old that PyTorch expects neither Triton nor TF32 of it."""
    return SimpleNamespace(
        name=NAME, major=6, minor=0, multi_processor_count=56, total_memory=usage(device).capacity
    )


def _stream(device=None):
    return torch.Stream(stream_id=0, device_index=_index(device), device_type=1)


class _HostProfile(torch.profiler.profile):
    """Asked for CUDA's events, a CPU build would log a stack trace at every operation."""

    def __init__(self, *, activities=None, **options):
        super().__init__(activities=[torch.profiler.ProfilerActivity.CPU], **options)


FUNCTIONS = {
    "is_available": lambda: True,
    "is_initialized": lambda: _device.is_used(),
    "_lazy_init": lambda: None,
    # Devices
    "device_count": lambda: COUNT,
    "current_device": lambda: _device.get_device(),
    "set_device": lambda device: _device.set_device(_index(device)),
    "_exchange_device": _exchange_device,
    "_maybe_exchange_device": lambda index: _exchange_device(index),
    "get_device_properties": _properties,
    "get_device_name": lambda device=None: NAME,
    "get_device_capability": lambda device=None: (6, 0),
    "is_bf16_supported": lambda including_emulation=True: True,
    # Streams
    "current_stream": _stream,
    "is_current_stream_capturing": lambda: False,
    "synchronize": _synchronize,
    "set_sync_debug_mode": lambda mode: _device.raise_at_waits(mode in (2, "error")),
    # Memory. Nothing is cached, so as much is reserved as is allocated.
    "memory_allocated": lambda device=None: usage(device).allocated,
    "memory_reserved": lambda device=None: usage(device).allocated,
    "max_memory_allocated": lambda device=None: usage(device).peak,
    "reset_peak_memory_stats": _reset_peak,
    "mem_get_info": _free_and_total,
    "empty_cache": lambda: None,
    # Generators
    "manual_seed": lambda seed: _set_generator("manual_seed", None, seed),
    "manual_seed_all": _manual_seed_all,
    "initial_seed": lambda: _with_generator("initial_seed", None),
    "get_rng_state": lambda device=None: _with_generator("get_state", device),
    "set_rng_state": lambda state, device=None: _set_generator("set_state", device, state),
}


def patch():
    for name, function in FUNCTIONS.items():
        setattr(torch.cuda, name, function)
    # Otherwise an activation checkpoint would not restore a device's generator.
    torch.cuda._initialized = True
    torch.profiler.profile = _HostProfile
    torch.accelerator.is_available = lambda: False
    torch.backends.cudnn.version = lambda: 91900
    # Otherwise nn.LSTM would ask cuDNN to flatten its weights.
    torch.backends.cudnn.is_acceptable = lambda tensor: False
