"""Run a module on the emulated devices: `python -m tests.emulator MODULE [ARGUMENT...]`."""

import runpy
import sys

del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
