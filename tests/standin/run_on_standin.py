"""Runs a script with torch's CUDA calls redirected to the stand-in driver: run_on_standin.py SCRIPT ...

"Device" tensors are CPU tensors that the stand-in writes into. torch's own operations run at once, so
each first runs what is queued on the current stream, and nothing else.
"""

import contextlib
import ctypes
import os
import runpy
import sys
from pathlib import Path

import torch
import torchvision  # It asks about CUDA when imported, so it comes before the pretence.
from torch.overrides import TorchFunctionMode

sys.path.append(str(Path(__file__).parent.parent / "support"))
from standin import driver


class Stream:
    def __init__(self, device=0, default=False):
        handle = ctypes.c_void_p()
        if not default:
            driver.call("cuStreamCreate", ctypes.byref(handle), 1, device=device)
        self.device, self.cuda_stream = device, handle.value or 0
        self.awaiting_writes = []
        all_streams.append(self)

    def lend(self, tensor):
        """Makes a tensor the device's. torch would not reuse its memory before the stream had got past the write."""
        if tensor.nbytes:
            driver.call("standin_lend", tensor.data_ptr(), tensor.nbytes, device=self.device)
            self.awaiting_writes.append(tensor)

    def synchronize(self):
        if self.awaiting_writes:
            driver.call("cuStreamSynchronize", self.cuda_stream, device=self.device)
        while self.awaiting_writes:
            driver.call("standin_take_back", self.awaiting_writes.pop().data_ptr(), device=self.device)


all_streams = []
current = [Stream(default=True)]
other_devices = {device: Stream(device, default=True) for device in range(1, driver["DEVICES"])}


def current_stream(device=None):
    return other_devices.get(torch.device(device or "cuda").index, current[-1])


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
            for stream in (current[-1], *other_devices.values()):
                stream.synchronize()
        stream = current_stream(kwargs.get("device"))
        on_device = any(map(is_cuda, [*args, *kwargs.values()]))
        args = ["cpu" if is_cuda(value) else value for value in args]
        result = function(
            *args, **{name: "cpu" if is_cuda(value) else value for name, value in kwargs.items()}
        )
        if on_device and function is torch.empty:
            result.view(-1).view(torch.uint8).fill_(0xCD)
            stream.lend(result)
        if (on_device and function is torch.empty) or (
            function is torch.Tensor.clone and hasattr(args[0], "on_standin")
        ):
            result.on_standin = True
        return result


torch.version.cuda = "12.0"
torch.cuda.is_available = lambda: True
torch.accelerator.is_available = lambda: False
torch.cuda.current_device = lambda: 0
torch.cuda.get_device_name = lambda: "stand-in, not a GPU"
torch.cuda.Stream, torch.cuda.stream = Stream, on_stream
torch.cuda.current_stream = current_stream
torch.cuda.synchronize = lambda: [stream.synchronize() for stream in all_streams]
decode_jpeg = torchvision.io.decode_jpeg
torchvision.io.decode_jpeg = lambda files, mode, device: decode_jpeg(files, mode)
os.register_at_fork(after_in_child=lambda: [stream.awaiting_writes.clear() for stream in all_streams])
torch.cuda._sleep = lambda cycles: None
torch.autocast = lambda *arguments: contextlib.nullcontext()

sys.argv.pop(0)
with CpuAsDevice():
    runpy.run_path(sys.argv[0], run_name="__main__")
