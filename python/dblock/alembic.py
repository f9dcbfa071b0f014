"""The lock for Alembic. In `env.py`:

with engine.connect() as connection, dblock.alembic.lock(connection):
    ...
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from alembic import context
from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine
from sqlalchemy.util import await_only

from . import _asyncio, _blocking
from ._errors import Lost
from ._keywords import Settings
from ._migration import Migration
from ._native import TABLES, Call
from ._sqlalchemy import login_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["lock"]

T = TypeVar("T")

_READS = ("SELECT", "SHOW", "PRAGMA", "DESCRIBE")


@dataclass
class _Run:
    migration: Migration
    has_uncommitted_work: bool = False
    is_in_block: bool = False


_runs: WeakKeyDictionary[Connection, _Run] = WeakKeyDictionary()
# The migrations whose blocks this thread or task is in. They may use any connection.
_enclosing: ContextVar[tuple[Migration, ...]] = ContextVar("enclosing", default=())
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
    with _hiding_tables(connection):
        run = _runs.get(connection) or _start(connection, name=name, url=url, **settings)
        with _block(connection, run) if run and not run.is_in_block else contextlib.nullcontext():
            yield


def _only_looks() -> bool:
    """For `--sql` and `alembic current`."""
    environment = getattr(context, "_proxy", None)
    options = environment.context_opts if environment else {}
    return bool(options.get("as_sql") or options.get("dont_mutate"))


def _start(connection: Connection, **settings: Any) -> _Run | None:
    kind, engine = connection.dialect.name, connection.engine
    if kind in ("mysql", "mariadb"):
        # An open transaction would block the holder's ALTER, and then not see the new version.
        connection.dialect.do_commit(connection.connection)
    ask, login = functools.partial(_ask, connection), functools.partial(login_of, engine)
    wait = _wait_in_task if connection.dialect.is_async else _blocking.wait
    migration = Migration.start(kind, ask, login, "alembic", wait, **settings)
    return _runs.setdefault(connection, _Run(migration)) if migration else None


def _wait_in_task(call: Call[T]) -> T:
    return await_only(_asyncio.wait(call))


@contextlib.contextmanager
def _block(connection: Connection, run: _Run) -> Iterator[None]:
    raised = None
    outer = _enclosing.set((*_enclosing.get(), run.migration))
    run.is_in_block = True
    try:
        with run.migration.tagging(functools.partial(_ask, connection)):
            yield
    except BaseException as error:
        raised = error
        raise
    finally:
        run.is_in_block = False
        _enclosing.reset(outer)
        if run.migration.is_lost() and not connection.closed:
            # That discards its transaction, and its tag.
            connection.invalidate()
        # Under `engine.begin()` the commit is yet to come, and the next holder must see it.
        if not run.has_uncommitted_work or connection.closed or connection.invalidated:
            _runs.pop(connection).migration.finish(raised)


def _ask(connection: Connection, sql: str) -> Sequence[Sequence[Any]]:
    """Past SQLAlchemy, which would begin a transaction that Alembic then leaves uncommitted."""
    if connection.invalidated:
        raise Lost("the migration's connection is lost")
    raw = connection.connection
    with contextlib.closing(raw.cursor()) as cursor:
        cursor.execute(sql)
        rows = cursor.fetchall()
    if not connection.in_transaction():
        connection.dialect.do_commit(raw)
    return rows


def _check(connection: Connection) -> _Run | None:
    for migration in _enclosing.get():
        migration.check()
    run = _runs.get(connection)
    if run:
        run.migration.check()
    return run


@event.listens_for(Engine, "before_cursor_execute")
def _before_statement(connection: Connection, cursor: object, sql: str, *rest: object) -> None:
    if (run := _check(connection)) and not sql.lstrip().upper().startswith(_READS):
        run.has_uncommitted_work = True


@event.listens_for(Engine, "commit")
def _before_commit(connection: Connection) -> None:
    try:
        run = _check(connection)
    except Lost:
        # After a commit that fails, SQLAlchemy sends no rollback.
        if not connection.invalidated:
            connection.dialect.do_rollback(connection.connection)
        _before_rollback(connection)
        raise
    if run and run.is_in_block:
        run.has_uncommitted_work = False
    elif run:
        # There is no event for after a commit, so it is made here.
        try:
            connection.dialect.do_commit(connection.connection)
        finally:
            _runs.pop(connection).migration.finish()


@event.listens_for(Engine, "rollback")
def _before_rollback(connection: Connection) -> None:
    run = _runs.get(connection)
    if run and run.is_in_block:
        run.has_uncommitted_work = False
    elif run:
        with contextlib.suppress(Lost):
            _runs.pop(connection).migration.finish()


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
