"""A migration's lock, as Alembic's and Django's have it in common. *Work* is the tool's connection."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from . import _blocking
from ._errors import ConfigError, Enclosed, Lost, Unsupported
from ._held import Held, loss_after
from ._keywords import Settings
from ._locker import Locker
from ._login import Login, of_file
from ._native import Call

T = TypeVar("T")

Ask = Callable[[str], Sequence[Sequence[Any]]]
"""Runs a query on the work's connection, and leaves its transaction as it was."""


class Wait(Protocol):
    def __call__(self, call: "Call[T]", /) -> T: ...


class _Server(NamedTuple):
    tag: str
    untag: str
    place: str
    """Two sessions get the same answer only in one database of one server."""


_POSTGRES = _Server(
    tag="SELECT set_config('dblock.application_name', current_setting('application_name'), false), "
    "set_config('application_name', '{tag} ' || current_setting('application_name'), false)",
    untag="SELECT set_config('application_name', current_setting('dblock.application_name'), false)",
    # Naming a catalog keeps Pgpool-II from asking a standby.
    place="SELECT datname::text, extract(epoch FROM pg_postmaster_start_time())::text "
    "FROM pg_catalog.pg_database WHERE datname = current_database()",
)
_MYSQL = _Server(
    tag="SELECT GET_LOCK('{tag}.0', 0)",
    untag="SELECT RELEASE_LOCK('{tag}.0')",
    place="SELECT DATABASE(), CAST(IS_USED_LOCK('{tag}.0') AS CHAR)",
)
# A SQLite connection names its own file, and its statements die with their process.
_SERVERS = {"postgresql": _POSTGRES, "mysql": _MYSQL, "mariadb": _MYSQL, "sqlite": None}


class Migration:
    """One hold of the lock. It may outlast a block, until the work's transaction has ended."""

    def __init__(self, kind: str, locker: Locker, held: Held, wait: Wait) -> None:
        self._server, self._locker, self._held, self._wait = _SERVERS[kind], locker, held, wait
        self.is_over = False

    @classmethod
    def start(
        cls,
        kind: str,
        ask: Ask,
        login: Callable[..., Login],
        program: str,
        wait: Wait = _blocking.wait,
        /,
        *,
        name: str = "migrate",
        url: str | None = None,
        **settings: Any,
    ) -> "Migration | None":
        """Waits for the lock. `None` if the database is this process's alone, or for strategy none."""
        if settings.get("strategy") == "none":
            return None
        if kind not in _SERVERS:
            remedy = f"run it under `dblock run --lock {name}` instead"
            raise Unsupported(f"dblock cannot lock {program}'s migrations on {kind}", remedy)
        if kind == "sqlite":
            path = next(file for _, schema, file in ask("PRAGMA database_list") if schema == "main")
            if not path:
                return None
            if url:
                raise ConfigError(
                    "bad url: on SQLite the lock is always beside the work's own file"
                )
            way = of_file(path)
        elif url:
            way = Login(url)
        elif kind == "postgresql":
            way = login()
        else:
            # The work may have chosen its database since it logged in.
            way = login(db=None, database=_text(ask("SELECT DATABASE()")[0][0]))
        url, checked = way.with_settings(Settings(**settings))  # type: ignore[typeddict-item]
        locker = Locker(url, **checked)
        try:
            return cls(kind, locker, _acquire(locker, name, program, wait), wait)
        except BaseException:
            wait(locker._native.close())
            raise

    def check(self) -> None:
        # A child that the migration has forked works under its parent's lock, and cannot ask.
        if not self._held._is_inherited:
            self._held.check()

    def is_lost(self) -> bool:
        try:
            self.check()
        except Lost:
            return True
        return False

    @contextlib.contextmanager
    def tagging(self, ask: Ask) -> Iterator[None]:
        """Marks the work's session, so that it is ended if this process dies in a statement."""
        server, guard = self._server, self._held._guard
        # A pooler would pass the session on to other clients, and the tag with it.
        tags = server is not None and not guard.is_pooled
        self.check()
        if server and tags:
            ask(server.tag.format(tag=guard.tag))
        try:
            if server:
                self._prove(ask, server.place.format(tag=guard.tag))
            yield
        finally:
            if server and tags and not self.is_lost() and not self._held._is_inherited:
                # A session that does not answer keeps its tag, and is ended.
                with contextlib.suppress(Exception):
                    ask(server.untag.format(tag=guard.tag))

    def _prove(self, ask: Ask, place: str) -> None:
        of_lock = self._wait(self._held._guard.ask(place)) or [[None]]
        of_work = [[_text(value) for value in row] for row in ask(place)]
        if of_lock != of_work:
            ours, theirs = of_lock[0][0], of_work[0][0]
            where = "on another server" if ours == theirs else f"in the database {ours!r}"
            message = f"the migration is in the database {theirs!r}, and its lock is {where}"
            raise ConfigError(message, "give dblock a `url` that leads to the migration's database")

    def finish(self, raised: BaseException | None = None) -> None:
        """Lets go, and closes every connection: Django's tests go on to copy or drop the database."""
        if self.is_over or self._held._is_inherited:
            return
        self.is_over = True
        try:
            with loss_after(raised):
                self._wait(self._held._guard.finish(raised is None))
        finally:
            self._wait(self._locker._native.close())


def _acquire(locker: Locker, name: str, program: str, wait: Wait) -> Held:
    lock = locker.named(name, program=program, tagged_sessions=True)
    try:
        return lock._granted(wait(lock._native.acquire(True)))
    except Enclosed as wrapper:
        if wrapper.holders[0].mode != "exclusive":
            raise
    # The wrapper keeps all others out, but may start several migrations itself.
    return _acquire(locker, f"{name} (inside its wrapper)", program, wait)


def _text(value: object) -> str | None:
    if value is None:
        return None
    return value.decode() if isinstance(value, bytes | bytearray) else str(value)
