"""Compiles `device.cpp` for the installed PyTorch, and loads it as `device`."""

import ctypes
import hashlib
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

SOURCE = Path(__file__).with_name("device.cpp")
TORCH = Path(find_spec("torch").origin).parent


class Usage(ctypes.Structure):
    """A device's memory, in bytes."""

    _fields_ = [(name, ctypes.c_int64) for name in ("allocated", "peak", "capacity")]


def build():
    inputs = SOURCE, Path(__file__), TORCH / "version.py"
    key = hashlib.sha256(b"".join(map(Path.read_bytes, inputs))).hexdigest()
    built = SOURCE.parent / "__pycache__" / f"device-{key[:12]}.so"
    if not built.exists():
        built.parent.mkdir(exist_ok=True)
        unfinished = built.with_suffix(f".{os.getpid()}")
        command = [
            os.environ.get("CXX", "c++"),
            "-std=c++20",
            "-O1",
            "-w",
            "-shared",
            "-fPIC",
            SOURCE,
        ]
        command += [f"-I{TORCH}/include", f"-L{TORCH}/lib", "-ltorch_cpu", "-lc10"]
        subprocess.run([*command, "-o", unfinished], check=True)
        unfinished.replace(built)
    return built


def load():
    if "torch" in sys.modules:
        raise RuntimeError("Import the emulator before torch, which looks for CUDA only once.")
    if sys.platform != "linux" or (TORCH / "lib" / "libtorch_cuda.so").exists():
        raise RuntimeError("The emulator needs Linux, and PyTorch's CPU build.")
    ctypes.CDLL(TORCH / "lib" / "libtorch_cpu.so")
    loaded = ctypes.CDLL(build())
    loaded.is_used.restype = loaded.raises_at_waits.restype = ctypes.c_bool
    loaded.usage_of.restype = ctypes.POINTER(Usage)
    return loaded


device = load()
