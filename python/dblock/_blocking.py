"""Waits for a native call on this thread. Any exception, such as Ctrl-C's, cancels the call."""

import math
import os
import selectors
import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from . import _log
from ._native import Bell, Call

T = TypeVar("T")

INTERVAL = 1
"""The seconds between two calls of `meanwhile`."""


def wait(call: "Call[T]", meanwhile: Callable[[], object] | None = None) -> T:
    answer = wait_at_most(call, math.inf, meanwhile)
    assert answer is not None
    return answer[0]


def wait_at_most(
    call: "Call[T]", seconds: float, meanwhile: Callable[[], object] | None = None
) -> tuple[T] | None:
    deadline, due = time.monotonic() + seconds, time.monotonic() + INTERVAL
    with closing(call):
        _log.start()
        bell, descriptor = Bell.open()
        try:
            # Not a socket's timeout, whose error could not be told from one of a signal's handler.
            with selectors.DefaultSelector() as selector:
                selector.register(descriptor, selectors.EVENT_READ)
                while (answer := call.poll(bell, 0)) is None:
                    if (now := time.monotonic()) >= deadline:
                        break
                    if now >= due:
                        due = now + INTERVAL
                        if meanwhile:
                            meanwhile()
                    if selector.select(min(deadline, due) - now):
                        os.read(descriptor, 4096)
                        bell.take()
            return answer
        finally:
            os.close(descriptor)
            _log.pass_on()
