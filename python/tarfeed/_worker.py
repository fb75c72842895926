"""The main loop of a worker process, which serves one thread of its parent. `process.rs` is its other end."""

import os
import pickle
import random
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy

from ._native import BadResult, die_with_parent
from ._processes import dumps

REQUEST = struct.Struct("7Q")
"""Its kind, the function's number, the seed, a picture's height, width and channels, and the data's length."""
REPLY = struct.Struct("2Q")
"""Whether the function raised, and the data's length."""
LOAD = 0


@dataclass
class Loaded:
    name: str
    function: Callable[[Any], Any]
    generators: list[Any]
    """The random generators that it holds."""

    def call(self, seed: int, make_argument: Callable[[], Any]) -> Any:
        """Calls it with all generators seeded. Most run one algorithm, so each gets a seed of its own."""
        random.seed(seed)
        numpy.random.seed(random.getrandbits(32))
        torch, of_torch = sys.modules.get("torch"), random.getrandbits(32)
        if torch:
            torch.default_generator.manual_seed(of_torch)
        for generator in self.generators:
            own = random.getrandbits(32)
            if isinstance(generator, numpy.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            else:
                (getattr(generator, "manual_seed", None) or generator.seed)(own)
        result = self.function(make_argument())
        # A call that has imported torch found it unseeded, and is made again.
        return result if torch or "torch" not in sys.modules else self.call(seed, make_argument)


def serve() -> None:
    die_with_parent()
    with socket.socket(fileno=os.dup(0)) as parent, open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
        # The parent may have died before the kernel was told to watch it.
        if (
            os.getppid()
            != struct.unpack("3i", parent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        ):
            return
        # A scheduler sends these to all of a job's processes, and the parent may go on loading until it has saved.
        for warning in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(warning, lambda *_: None)
        answer_requests(parent, memory=socket.recv_fds(parent, 1, 1)[1][0])


def answer_requests(parent: socket.socket, memory: int) -> None:
    functions: dict[int, Loaded] = {}
    while request := parent.recv(REQUEST.size, socket.MSG_WAITALL):
        kind, number, seed, height, width, channels, length = REQUEST.unpack(request)
        data = read(memory, length)
        try:
            if kind == LOAD:
                functions[number], result = load(data), b""
            elif channels:
                result = change_picture(functions[number], seed, data, (width, height), channels)
            else:
                result = change_sample(functions[number], seed, data)
            has_raised = False
        except Exception as error:
            has_raised, result = True, described(error)
        write(memory, result)
        parent.sendall(REPLY.pack(has_raised, len(result)))


def read(memory: int, length: int) -> bytes:
    with open(memory, "rb", closefd=False) as file:
        file.seek(0)
        return file.read(length)


def write(memory: int, data: bytes) -> None:
    with open(memory, "wb", closefd=False) as file:
        file.seek(0)
        file.write(data)


def load(payload: bytes) -> Loaded:
    path, pickled = pickle.loads(payload)
    sys.path += [folder for folder in path if folder not in sys.path]
    try:
        return Loaded(*pickle.loads(pickled))
    except Exception as error:
        raise ImportError(f"a worker process cannot unpickle it ({error!r})") from error


def change_sample(loaded: Loaded, seed: int, pickled: bytes) -> bytes:
    result = loaded.call(seed, lambda: pickle.loads(pickled))
    try:
        return dumps(result)
    except Exception as error:
        raise BadResult(
            f"what map's function returned cannot be pickled ({error})", "return plain data"
        ) from error


def change_picture(loaded: Loaded, seed: int, pixels: bytes, size: tuple[int, int], channels: int) -> bytes:
    from PIL import Image

    name, mode = loaded.name, "RGB" if channels == 3 else "L"
    result = loaded.call(seed, lambda: Image.frombytes(mode, size, pixels))
    if not isinstance(result, Image.Image):
        raise BadResult(f"{name} in augment returned a {type(result).__name__}", "return a Pillow image")
    if result.size != size or result.mode not in (mode, "L"):
        raise BadResult(
            f"{name} in augment turned a picture of mode {mode} and size {size} into {result.mode} and {result.size}",
            "keep its mode and size",
        )
    return result.convert(mode).tobytes() if result.mode != mode else result.tobytes()


def described(error: Exception) -> bytes:
    """An exception need not survive pickling, so its text goes with it."""
    pickled = b""
    with suppress(Exception):
        pickled = dumps(error)
    return pickle.dumps((repr(error), traceback.format_exc(), pickled))
