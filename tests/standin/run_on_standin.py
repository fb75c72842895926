"""Runs a script with torch's CUDA calls redirected to the stand-in driver: run_on_standin.py SCRIPT ...

"Device" tensors are CPU tensors that the stand-in writes into. torch's own operations run at once, so
each first runs what is queued on the current stream, and nothing else.
"""

import contextlib
import ctypes
import runpy
import sys

import torch
import torchvision  # noqa: F401 (it asks about CUDA when imported, so it comes before the pretence)
from torch.overrides import TorchFunctionMode

driver = ctypes.CDLL("libcuda.so")


def call(name, *arguments):
    driver.cuCtxPushCurrent_v2(None)
    assert getattr(driver, name)(*arguments) == 0
    driver.cuCtxPopCurrent_v2(None)


class Stream:
    def __init__(self, default=False):
        handle = ctypes.c_void_p()
        if not default:
            call("cuStreamCreate", ctypes.byref(handle), 1)
        self.cuda_stream = handle.value or 0
        self.awaiting_writes = []
        all_streams.append(self)

    def synchronize(self):
        call("cuStreamSynchronize", ctypes.c_void_p(self.cuda_stream))
        self.awaiting_writes.clear()


all_streams = []
current = [Stream(default=True)]


@contextlib.contextmanager
def on_stream(stream):
    current.append(stream)
    try:
        yield
    finally:
        current.pop()


def is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class CpuAsDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {name: value for name, value in (kwargs or {}).items() if name != "pin_memory"}
        if function is torch.device:
            return function(*args, **kwargs)
        if function == torch.Tensor.is_cuda.__get__:
            return getattr(args[0], "on_standin", False)
        if function not in (torch.empty, torch.Tensor.data_ptr):
            current[-1].synchronize()
        on_device = any(map(is_cuda, [*args, *kwargs.values()]))
        args = ["cpu" if is_cuda(value) else value for value in args]
        result = function(
            *args, **{name: "cpu" if is_cuda(value) else value for name, value in kwargs.items()}
        )
        if on_device and function is torch.empty:
            result.view(-1).view(torch.uint8).fill_(0xCD)
            # torch would not reuse its memory before the stream had got past the write.
            current[-1].awaiting_writes.append(result)
        if (on_device and function is torch.empty) or (
            function is torch.Tensor.clone and hasattr(args[0], "on_standin")
        ):
            result.on_standin = True
        return result


torch.cuda.is_available = lambda: True
torch.accelerator.is_available = lambda: False
torch.cuda.current_device = lambda: 0
torch.cuda.get_device_name = lambda: "stand-in, not a GPU"
torch.cuda.Stream, torch.cuda.stream = Stream, on_stream
torch.cuda.current_stream = lambda device=None: current[-1]
torch.cuda.synchronize = lambda: [stream.synchronize() for stream in all_streams]
torch.cuda._sleep = lambda cycles: None
torch.autocast = lambda *arguments: contextlib.nullcontext()

sys.argv.pop(0)
with CpuAsDevice():
    runpy.run_path(sys.argv[0], run_name="__main__")
