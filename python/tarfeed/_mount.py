"""Mounts shards for the length of a `with`.

A child process serves the mount. In this one, a read that holds the GIL or a fork could keep the server from
answering, and an exit with a file still open would wait for an answer for ever.
"""

import atexit
import contextlib
import json
import logging
import os
import pathlib
import re
import subprocess
import sys
import threading
from typing import IO, Any, cast

from . import _native
from ._arguments import byte_count, flag, storage
from ._errors import Error, NotFoundError
from ._sources import Path, Source, StorageOptions, paths_of

# It needs only the native module, and must get the very one that this process has.
_RUN_COMMAND = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); import _native; sys.exit(_native.run_command(sys.argv))"
)
_LEVELS = {"INFO": logging.INFO, "WARN": logging.WARNING, "ERROR": logging.ERROR}
_SECONDS_TO_END = 10


class Mount:
    """What `mount` returns. A `with` gives its folder, and unmounts it at the end.

    Attributes:
        path: The folder, as an absolute path.
    """

    def __init__(self, sources: list[str], folder: str, options: list[str], settings: list[str]) -> None:
        self.path = pathlib.Path(os.path.abspath(folder))
        self._owner = os.getpid()
        if any("\0" in source for source in sources + settings):
            raise ValueError("a source or a storage option has a NUL in it, which none can have; correct it")
        python = [sys.executable, "-S", "-c", _RUN_COMMAND, os.path.dirname(_native.__file__)]
        self._server = subprocess.Popen(
            [*python, "mount", "--attached", "--verbose", *options, "--", "-", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # A Ctrl-C is the program's to act on, and a notebook goes on after one.
            start_new_session=True,
        )
        self._relay = threading.Thread(
            target=_relay, args=[self._server.stderr], name="tarfeed-log", daemon=True
        )
        self._is_mounted = False
        atexit.register(self.close)
        try:
            self._relay.start()
            _raise_failure(self._ask_for([str(len(sources)), *sources, str(len(settings)), *settings]))
            self._is_mounted = True
        except BaseException:
            self.close()
            raise

    def _ask_for(self, parts: list[str]) -> bytes:
        request, answer = cast(IO[bytes], self._server.stdin), cast(IO[bytes], self._server.stdout)
        with contextlib.suppress(BrokenPipeError):
            request.write(b"".join(os.fsencode(part) + b"\0" for part in parts))
            request.flush()
        return answer.readline()

    def close(self) -> None:
        """Unmounts, even if files are still open there. It does nothing a second time, or in a forked child."""
        if self._owner != os.getpid():
            return
        self._owner = 0
        atexit.unregister(self.close)
        self._server.terminate()
        try:
            self._server.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._server.kill()
        if self._is_mounted and self._server.returncode != 0:
            _remove_stale(self.path)
        if self._relay.is_alive():
            self._relay.join(_SECONDS_TO_END)
        for pipe in (self._server.stdin, self._server.stdout):
            with contextlib.suppress(BrokenPipeError):
                cast(IO[bytes], pipe).close()

    def __enter__(self) -> pathlib.Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tarfeed mount on {str(self.path)!r}{'' if self._owner else ', closed'}>"


def mount(
    source: Source,
    dir: Path,
    *,
    merge: bool = False,
    file_names: bool = False,
    allow_other: bool = False,
    cache_dir: Path | None = None,
    cache_size: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Mount:
    """Shows shards as read-only files, `dir/<shard>/<key>/<field>`, which this process may read too.

    ```python
    with tarfeed.mount("train-{000..127}.tar", "view") as folder:
        ...
    ```

    Without a `with`, it stays mounted until its `close()` or the end of the program. A damaged shard gives
    `OSError` with `errno.EIO`, and the reason goes to the `tarfeed` logger.

    Args:
        source: As for `open`, and so are `cache_dir`, `cache_size` and `storage_options`.
        dir: An empty folder, or a new one.
        merge: Shows `dir/<key>/<field>`, with the samples of all shards together.
        file_names: Names files like `0001.jpg` instead of `jpg`, for programs that go by extension.
        allow_other: Lets every user of this machine read the mount.

    Raises:
        tarfeed.Error: A shard is missing, or this machine does not let you mount.
        ValueError: `dir` cannot be mounted on.
    """
    flags = {"merge": merge, "file_names": file_names, "allow_other": allow_other}
    options = ["--" + name.replace("_", "-") for name, value in flags.items() if flag(name, value)]
    if cache_dir is not None:
        options.append(f"--cache-dir={_expanded(cache_dir)}")
    if cache_size is not None:
        options.append(f"--cache-size={max(1, byte_count('cache_size', cache_size) or 0)}")
    settings = [f"{name}={value}" for name, value in storage(storage_options)]
    return Mount([_for_child(path) for path in paths_of(source)], _expanded(dir), options, settings)


def _for_child(path: str) -> str:
    """The child has none of this process's open files."""
    return re.sub(r"^/(dev|proc/self)/fd/|^/dev/stdin$", _own_descriptor, path)


def _own_descriptor(found: re.Match[str]) -> str:
    return f"/proc/{os.getpid()}/fd/{'' if found[1] else 0}"


def _expanded(path: Path) -> str:
    return os.path.abspath(os.path.expanduser(os.fsdecode(path)))


def _raise_failure(answer: bytes) -> None:
    if not answer:
        remedy = "see the log for why; a build without the Cargo feature `mount` has none"
        raise Error(f"the mount's process ended before it was ready; {remedy}")
    failure: dict[str, Any] = json.loads(answer)
    if failure.get("kind") == "Usage":
        raise ValueError(failure["error"])
    if failure:
        raise (NotFoundError if failure["kind"] == "NotFound" else Error)(failure["error"], failure["shard"])


def _relay(log: IO[bytes]) -> None:
    unfinished = b""
    # Not through the file object, whose lock a forked child would find held.
    while read := os.read(log.fileno(), 1 << 16):
        *lines, unfinished = (unfinished + read).split(b"\n")
        for text in filter(None, (line.decode(errors="replace").strip() for line in lines)):
            level, _, message = text.partition(" ")
            record = (_LEVELS[level], message) if level in _LEVELS else (logging.ERROR, text)
            logging.getLogger("tarfeed").log(*record)
    log.close()


def _remove_stale(folder: pathlib.Path) -> None:
    """Unmounts the dead mount that a killed server leaves behind."""
    try:
        os.statvfs(folder)
    except OSError:
        for command in (["fusermount3", "-uz"], ["umount", "-l"]):
            with contextlib.suppress(OSError):
                if subprocess.run([*command, folder], capture_output=True).returncode == 0:
                    return
