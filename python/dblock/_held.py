"""A lock that has been granted."""

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta

from ._blocking import wait, wait_at_most
from ._errors import Lost
from ._native import Call, Guard
from ._records import Outcome

# A lock lasts until its release, even if the program keeps no reference to it.
_open: "set[Held]" = set()


class Held:
    """A held lock. Any thread may use it. In a forked child it reports a loss, and frees nothing."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._pid = os.getpid()
        self._is_let_go = False

    @property
    def token(self) -> int | None:
        """The fencing token, if `token=True` asked for one."""
        return self._guard.token

    @property
    def tag(self) -> str | None:
        """The label for the work's own database sessions, under `tagged_sessions=True`."""
        return self._guard.tag

    @property
    def previous(self) -> Outcome | None:
        """For a job: how the lock's last recorded run ended, if there was one."""
        return self._guard.previous

    def check(self) -> None:
        """Raises `Lost` if the lock is lost, overdue or released. It asks no server."""
        self._guard.check()

    def sleep(self, seconds: float | timedelta) -> None:
        """As `time.sleep`, but raises `Lost` as soon as `check` would."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        wait_at_most(self._guard.lost(), seconds)
        self.check()

    def extend(self) -> None:
        """Makes a lease last its full `ttl` from now."""
        wait(self._guard.extend())

    def release(self) -> None:
        """Lets go after work that succeeded. Raises `Lost` unless the lock lasted until now."""
        self._let_go(self._guard.release())

    def abort(self) -> None:
        """Lets go after work that failed. The next holder waits for statements that may be its."""
        self._let_go(self._guard.abort())

    @property
    def _is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def _keep(self) -> "Held":
        _open.add(self)
        return self

    def _let_go(self, call: "Call[object]") -> None:
        self._is_let_go = True
        _open.discard(self)
        if not self._is_inherited:
            wait(call)


@contextlib.contextmanager
def loss_after(raised: BaseException | None) -> Iterator[None]:
    """For the release after a block. A loss may have caused its error, and so takes its place."""
    try:
        yield
    except Lost as loss:
        if raised is None:
            raise
        if isinstance(raised, Exception) and not isinstance(raised, Lost):
            raise loss from raised
