"""Runs tests on the stand-in for the CUDA driver, which is the crate in tests/standin."""

import ctypes
import functools
import json
import pickle
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import tarfeed
from support import ROOT, output_of, run
from tarfeed._delivery import Delivery

ARGUMENT = ctypes.c_uint64
RELAXED_CAPTURE = 2


@functools.cache
def environment():
    """Builds the stand-in, and returns the variables that make it the driver."""
    build = ["build", "--locked", "--profile", "ci", "-p", "tarfeed-standin", "--message-format", "json"]
    messages = map(json.loads, output_of(run("cargo", *build, cwd=ROOT)).splitlines())
    library = Path([message for message in messages if "filenames" in message][-1]["filenames"][0])
    folder = library.with_name("standin")
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (folder / "libcuda.so.1").symlink_to(library)
    return {"LD_LIBRARY_PATH": folder, "CUDA_VISIBLE_DEVICES": ""}


class Driver:
    """The stand-in that this process has loaded. Its items are the controls in src/controls.rs."""

    @functools.cached_property
    def library(self):
        library = ctypes.CDLL("libcuda.so.1")
        library.standin_get.restype = ctypes.c_uint64
        return library

    def __getitem__(self, name):
        return self.library.standin_get(name.encode())

    def __setitem__(self, name, value):
        self.library.standin_set(name.encode(), ARGUMENT(value))

    def call(self, name, *arguments, device=0):
        """Calls a function in a device's context. Whole numbers are passed as 64 bits."""
        library, context, mode = self.library, ctypes.c_void_p(), ctypes.c_int(RELAXED_CAPTURE)
        library.cuInit(0)
        library.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        library.cuCtxPushCurrent_v2(context)
        library.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        status = getattr(library, name)(*(ARGUMENT(it) if isinstance(it, int) else it for it in arguments))
        library.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        library.cuCtxPopCurrent_v2(ctypes.byref(context))
        assert status == 0, f"{name} gave {status}"


driver = Driver()


class ReadBack(Delivery):
    """Takes each array on the device and gives it to NumPy, which spares a test the import of torch."""

    gpu = 0

    def from_native(self, name, array):
        result = np.empty(array.shape, array.dtype)
        if result.size:
            driver.call("standin_lend", result.ctypes.data, result.nbytes)
            array.deliver(result.ctypes.data, 0)
            driver.call("cuStreamSynchronize", 0)
            driver.call("standin_take_back", result.ctypes.data)
        return result


def gpu_loader(data, fields, **settings):
    """A Loader that decodes on the stand-in, and whose batches are NumPy's."""
    loader = tarfeed.Loader(data, fields, **{"device": "cuda", "format": "torch", "decode": "gpu"} | settings)
    loader._destination.resolve = ReadBack
    return loader


def call_on_standin(function, *arguments, env=None, **keywords):
    """Calls a test module's function in a process of its own, since a driver cannot be unloaded."""
    call = pickle.dumps((sys.path, function.__module__, function.__name__, arguments, keywords)).hex()
    code = """if True:
        import importlib, inspect, pickle, sys
        sys.path, module, name, arguments, keywords = pickle.loads(bytes.fromhex(sys.stdin.read()))
        inspect.unwrap(getattr(importlib.import_module(module), name))(*arguments, **keywords)
    """
    return run(sys.executable, "-c", code, env=environment() | (env or {}), input=call)


def on_standin(test):
    """Makes a test run where the stand-in is the driver."""

    @functools.wraps(test)
    def in_own_process(**keywords):
        output_of(call_on_standin(test, **keywords))

    return in_own_process
