"""Waits for a native call on this thread. Any exception, such as Ctrl-C's, cancels the call."""

import math
import socket
import time
from contextlib import closing
from typing import TypeVar

from . import _log
from ._native import Bell, Call

T = TypeVar("T")

_LONGEST_TIMEOUT = 3600


def wait(call: "Call[T]") -> T:
    answer = wait_at_most(call, math.inf)
    assert answer is not None
    return answer[0]


def wait_at_most(call: "Call[T]", seconds: float) -> tuple[T] | None:
    deadline = time.monotonic() + seconds
    with closing(call):
        _log.start()
        bell, descriptor = Bell.open()
        with socket.socket(fileno=descriptor) as reader:
            try:
                while (answer := call.poll(bell, 0)) is None:
                    left = deadline - time.monotonic()
                    if left <= 0:
                        break
                    _listen(reader, min(left, _LONGEST_TIMEOUT))
                    bell.take()
                return answer
            finally:
                _log.pass_on()


def _listen(reader: socket.socket, seconds: float) -> None:
    until = time.monotonic() + seconds
    reader.settimeout(seconds)
    try:
        reader.recv(4096)
    except TimeoutError:
        # One that comes sooner is from a signal's handler.
        if time.monotonic() < until - 0.01:
            raise
