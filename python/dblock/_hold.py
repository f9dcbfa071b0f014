"""A migration's lock: taking it, and proving that it is in the work's database."""

import os
from typing import Any
from weakref import WeakSet

from ._errors import ConfigError, Enclosed, Unsupported
from ._held import Held, loss_after
from ._keywords import Settings
from ._lock import current_owner
from ._locker import Locker
from ._login import Login, of_sqlite
from ._work import KINDS, Wait, Work

# How far the server's transactions had got when the session's snapshot was taken.
_HORIZON = (
    "SELECT txid_snapshot_xmax(txid_current_snapshot())::text FROM pg_catalog.pg_database LIMIT 1"
)

_holds: "WeakSet[Hold]" = WeakSet()


class Hold:
    """One thread's migrations in one database share it, or the second would wait for the first."""

    def __init__(self, key: object, locker: Locker, held: Held, wait: Wait) -> None:
        self._key, self._locker, self.held, self._wait = key, locker, held, wait
        self.users = 1
        self._has_failed = False

    def _ask(self, sql: str) -> list[str | None]:
        return (self._wait(self.held._guard.ask(sql)) or [[None]])[0]

    def _refusal_of(self, work: Work) -> str | None:
        """Why it is not in the work's database. A SQLite connection has named its own file."""
        if work.kind == "sqlite":
            return None
        with work.question_of_place() as question:
            ours, theirs = self._ask(question), work.ask(question)
        if ours == theirs:
            return None
        where = "on another server" if ours[0] == theirs[0] else f"in the database {ours[0]!r}"
        return f"the migration is in the database {theirs[0]!r}, and its lock is {where}"

    def _prove(self, work: Work) -> None:
        # First, since the work's first query takes its snapshot.
        granted = self._ask(_HORIZON)[0] if work.kind == "postgresql" else None
        if refusal := self._refusal_of(work):
            raise ConfigError(refusal, "give dblock a `url` that leads to the migration's database")
        if granted and int(work.ask(_HORIZON)[0] or 0) < int(granted):
            message = "the transaction's snapshot is older than the lock, and may hide a migration"
            raise ConfigError(message, "take the lock before the transaction's first query")

    def leave(self, raised: BaseException | None) -> None:
        """The last user lets go. Nothing stays connected: Django's tests go on to drop the database."""
        self.users -= 1
        self._has_failed |= raised is not None
        with loss_after(raised):
            if self.users:
                self.held.check()
                return
            _holds.discard(self)
            try:
                self._wait(self.held._guard.finish(not self._has_failed))
            finally:
                self._wait(self._locker._native.close())


def take(
    work: Work, /, name: str = "migrate", url: str | None = None, **settings: Any
) -> Hold | None:
    """Waits for the lock. `None` if the database is this process's alone, or for strategy none."""
    if settings.get("strategy") == "none":
        return None
    if work.kind not in KINDS:
        remedy = f"run it under `dblock run --lock {name}` instead"
        raise Unsupported(f"dblock cannot lock {work.program}'s migrations on {work.kind}", remedy)
    file = work.file() if work.kind == "sqlite" else None
    if file == "":
        return None
    key = (os.getpid(), current_owner(), name, work.kind, file)
    for hold in list(_holds):
        if hold._key == key and hold._refusal_of(work) is None:
            hold.users += 1
            return hold

    url, checked = _login(work, url, file).with_settings(Settings(**settings))  # type: ignore[typeddict-item]
    locker = Locker(url, **checked)
    try:
        hold = Hold(key, locker, _acquire(locker, name, work), work.wait)
    except BaseException:
        work.wait(locker._native.close())
        raise
    try:
        hold._prove(work)
    except BaseException as error:
        hold.leave(error)
        raise
    _holds.add(hold)
    return hold


def _login(work: Work, url: str | None, file: str | None) -> Login:
    if file and url:
        raise ConfigError("bad url: on SQLite the lock is always beside the migration's own file")
    if file:
        return of_sqlite(file)
    if url:
        return Login(url)
    if work.kind == "postgresql":
        return work.login()
    # The work may have chosen its database since it logged in.
    return work.login(db=None, database=work.ask("SELECT DATABASE()")[0])


def _acquire(locker: Locker, name: str, work: Work) -> Held:
    lock = locker.named(name, program=work.program, tagged_sessions=True)
    try:
        return lock._granted(work.wait(lock._native.acquire(True), work.keep_alive))
    except Enclosed as wrapper:
        if wrapper.holders[0].mode != "exclusive":
            raise
    # The wrapper keeps all others out, but may start several migrations itself.
    return _acquire(locker, f"{name} (inside its wrapper)", work)
