"""The lock for Alembic. In `env.py`:

with engine.connect() as connection, dblock.alembic.lock(connection):
    ...
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

import sqlalchemy
from alembic import context
from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine, TwoPhaseTransaction
from sqlalchemy.util import await_only

from . import _asyncio, _blocking, _hold, _migration
from ._errors import Lost, Unsupported
from ._keywords import Settings
from ._native import TABLES, Call
from ._sqlalchemy import login_of
from ._work import Work

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["lock"]

T = TypeVar("T")

_READS = ("SELECT", "SHOW", "PRAGMA", "DESCRIBE")

# Those whose transaction has a migration's write in it.
_uncommitted: WeakSet[Connection] = WeakSet()
_hides_tables = ContextVar("hides_tables", default=False)


@contextlib.contextmanager
def lock(
    connection: Connection | None,
    *,
    name: str = "migrate",
    url: str | None = None,
    **settings: Unpack[Settings],
) -> Iterator[None]:
    """Holds the lock `name` in the connection's database, until the block's work is committed.

    dblock logs in as the connection's engine does, unless it is given a `url`.
    """
    if connection is None or _only_looks():
        yield
        return
    if not isinstance(connection, Connection):
        raise TypeError("lock() takes a Connection; with asyncio, use it inside run_sync")
    if sqlalchemy.__version__.startswith("1."):
        remedy = f"upgrade it, or run Alembic under `dblock run --lock {name}` instead"
        raise Unsupported("dblock.alembic needs SQLAlchemy 2", remedy)
    work = _work_of(connection)
    hold = _hold.take(work, name, url, **settings)
    with contextlib.ExitStack() as stack:
        if hold:
            awaits_commit = functools.partial(_awaits_commit, connection)
            discard = functools.partial(_discard, connection)
            stack.enter_context(_migration.block(connection, work, hold, awaits_commit, discard))
        stack.enter_context(_hiding_tables(connection))
        yield


def _only_looks() -> bool:
    """For `--sql` and `alembic current`."""
    environment = getattr(context, "_proxy", None)
    options = environment.context_opts if environment else {}
    return bool(options.get("as_sql") or options.get("dont_mutate"))


def _work_of(connection: Connection) -> Work:
    kind, transaction = connection.dialect.name, connection.get_transaction()
    is_the_callers = not _migration.is_migrating(connection) and connection not in _uncommitted
    can_commit = is_the_callers and not isinstance(transaction, TwoPhaseTransaction)
    if kind in ("mysql", "mariadb") and can_commit and not connection.in_nested_transaction():
        # An open transaction would block the holder's ALTER, and then not see the new version.
        connection.dialect.do_commit(connection.connection)
    run, login = functools.partial(_run, connection), functools.partial(login_of, connection.engine)
    wait = _wait_in_task if connection.dialect.is_async else _blocking.wait
    return Work(kind, "alembic", run, login, wait, connection.in_transaction())


def _wait_in_task(call: Call[T], meanwhile: Callable[[], object] | None = None) -> T:
    waiting = asyncio.ensure_future(_asyncio.wait(call))
    try:
        while not await_only(asyncio.wait([waiting], timeout=_blocking.INTERVAL))[0]:
            if meanwhile:
                meanwhile()
        return waiting.result()
    finally:
        waiting.cancel()
        # A traceback keeps this frame, which must not keep a lock.
        del waiting


def _run(connection: Connection, sql: str, commits: bool = False) -> Sequence[Sequence[Any]]:
    """Past SQLAlchemy, which would begin a transaction that Alembic then leaves uncommitted."""
    if connection.invalidated:
        raise Lost("the migration's connection is lost")
    raw = connection.connection
    with contextlib.closing(raw.cursor()) as cursor:
        cursor.execute(sql)
        rows = cursor.fetchall()
    if commits or not connection.in_transaction():
        connection.dialect.do_commit(raw)
    return rows


def _awaits_commit(connection: Connection) -> bool:
    return connection in _uncommitted and not connection.invalidated


def _discard(connection: Connection) -> None:
    if not connection.closed:
        connection.invalidate()


@event.listens_for(Engine, "before_cursor_execute")
def _before_statement(connection: Connection, cursor: object, sql: str, *rest: object) -> None:
    # Finishing a transaction that is prepared takes a statement, and it would otherwise stay.
    if not sql.startswith(("XA COMMIT", "XA ROLLBACK", "COMMIT PREPARED", "ROLLBACK PREPARED")):
        _migration.check(connection)
    if _migration.is_migrating(connection) and not sql.lstrip().upper().startswith(_READS):
        _uncommitted.add(connection)


@event.listens_for(Engine, "commit")
@event.listens_for(Engine, "prepare_twophase")
@event.listens_for(Engine, "commit_twophase")
def _before_commit(connection: Connection, xid: object = None, is_prepared: bool = False) -> None:
    try:
        if not is_prepared:
            _migration.check(connection)
    except Lost:
        # After a commit that fails, SQLAlchemy sends no rollback.
        _discard(connection)
        raise


def _follow(name: str) -> None:
    """SQLAlchemy has no event for after a transaction."""
    end = getattr(Connection, name)

    @functools.wraps(end)
    def followed(connection: Connection, *args: object) -> None:
        has_committed, run_alone = False, None
        try:
            end(connection, *args)
            has_committed = "commit" in name
            run_alone = None if has_committed else functools.partial(_run, connection, commits=True)
        finally:
            _uncommitted.discard(connection)
            _migration.after_transaction(connection, has_committed, run_alone)

    setattr(Connection, name, followed)


for _name in ("commit", "rollback", "commit_twophase", "rollback_twophase"):
    _follow(f"_{_name}_impl")


@contextlib.contextmanager
def _hiding_tables(connection: Connection) -> Iterator[None]:
    """Autogenerate would offer to drop them. Other threads on the same engine still see them."""
    dialect: Any = connection.dialect
    if "get_table_names" not in vars(dialect):
        list_all = dialect.get_table_names

        def get_table_names(*args: object, **kwargs: object) -> list[str]:
            hidden = TABLES if _hides_tables.get() else []
            return [name for name in list_all(*args, **kwargs) if name not in hidden]

        dialect.get_table_names = get_table_names
    outer = _hides_tables.set(True)
    try:
        yield
    finally:
        _hides_tables.reset(outer)
