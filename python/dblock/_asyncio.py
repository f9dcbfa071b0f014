"""Waits for a native call in an asyncio task, and stops a task whose lock is lost."""

import asyncio
import contextlib
import os
import sys
from typing import TypeVar

from . import _log
from ._held import Held
from ._native import Bell, Call

T = TypeVar("T")


class _Listener:
    """One socket for all of a loop's calls, so that a thousand waiting tasks need no more."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.bell, self.descriptor = Bell.open()
        self.calls: dict[int, asyncio.Event] = {}
        os.set_blocking(self.descriptor, False)
        loop.add_reader(self.descriptor, self.wake)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.descriptor, 4096)
        for ticket in self.bell.take():
            if ticket in self.calls:
                self.calls[ticket].set()

    def close(self) -> None:
        self.loop.remove_reader(self.descriptor)
        os.close(self.descriptor)


_listeners: dict[asyncio.AbstractEventLoop, _Listener] = {}


async def wait(call: "Call[T]") -> T:
    """Cancelling the task cancels the call."""
    with contextlib.closing(call):
        _log.start()
        loop, rung, pid = asyncio.get_running_loop(), asyncio.Event(), os.getpid()
        listener = _listeners.get(loop) or _listeners.setdefault(loop, _Listener(loop))
        listener.calls[id(rung)] = rung
        try:
            while (answer := call.poll(listener.bell, id(rung))) is None:
                await rung.wait()
                rung.clear()
            return answer[0]
        finally:
            del listener.calls[id(rung)]
            # A forked child shares the loop's list of sockets with its parent.
            if not listener.calls and os.getpid() == pid:
                _listeners.pop(loop).close()
            _log.pass_on()


class Watch:
    """Cancels the current task when its lock is lost, as `asyncio.timeout` does when time is up."""

    def __init__(self, held: Held) -> None:
        self._task = asyncio.current_task()
        self._has_cancelled = False
        self._watcher = asyncio.create_task(self._watch(held))

    async def _watch(self, held: Held) -> None:
        await wait(held._guard.lost())
        if self._task and not held._is_let_go:
            self._has_cancelled = self._task.cancel("the lock is lost")

    def stop(self, raised: BaseException | None) -> bool:
        """Whether `raised` is only this watch's doing."""
        self._watcher.cancel()
        if not self._has_cancelled or self._task is None:
            return False
        if sys.version_info >= (3, 11) and self._task.uncancel() > 0:
            return False
        return isinstance(raised, asyncio.CancelledError)
