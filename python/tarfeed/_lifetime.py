"""Tells the native threads of the interpreter's exit and of a fork. Importing it is enough."""

import atexit
import os

from . import _native

atexit.register(_native.shut_down)
os.register_at_fork(after_in_child=_native.forget_threads)
