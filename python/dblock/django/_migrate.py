"""`migrate`, under the lock."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import CommandError
from django.core.management.commands.migrate import Command
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper as Connection

from .._errors import Error, Lost
from .._login import Login, of_arguments
from .._migration import Migration

_migrations: weakref.WeakKeyDictionary[Connection, Migration] = weakref.WeakKeyDictionary()
_in_block: weakref.WeakSet[Connection] = weakref.WeakSet()


def install() -> None:
    """A command of this app's own would displace another app's, or be displaced by it."""
    execute = Command.execute
    if hasattr(execute, "is_locked"):
        return

    @functools.wraps(execute)
    def locked(self: Command, *args: Any, **options: Any) -> Any:
        if (options.get("plan") or options.get("check_unapplied")) and not options.get("prune"):
            return execute(self, *args, **options)
        try:
            with _lock(connections[options.get("database") or DEFAULT_DB_ALIAS]):
                return execute(self, *args, **options)
        except Error as error:
            raise CommandError(str(error)) from error

    locked.is_locked = True  # type: ignore[attr-defined]
    Command.execute = locked  # type: ignore[assignment, method-assign]


@contextlib.contextmanager
def _lock(connection: Connection) -> Iterator[None]:
    migration = _migration_of(connection)
    if migration is None or connection in _in_block:
        yield
        return
    raised = None
    _in_block.add(connection)
    try:
        with migration.tagging(functools.partial(_ask, connection)), _guarding(migration):
            yield
    except BaseException as error:
        raised = error
        raise
    finally:
        _in_block.discard(connection)
        if connection.in_atomic_block and not migration.is_lost():
            _finish_with_transaction(connection, migration)
        else:
            if migration.is_lost():
                connection.close()
            migration.finish(raised)


def _migration_of(connection: Connection) -> Migration | None:
    migration = _migrations.get(connection)
    if migration and not migration.is_over:
        return migration
    # With no database, Django has a message of its own.
    connection.ensure_connection()
    ask, login = functools.partial(_ask, connection), functools.partial(_login, connection)
    settings = connection.settings_dict.get("DBLOCK", {})
    migration = Migration.start(connection.vendor, ask, login, "django", **settings)
    if migration:
        _migrations[connection] = migration
    return migration


def _login(connection: Any, **replaced: object) -> Login:
    arguments = {**connection.get_connection_params(), **replaced}
    return of_arguments(f"{connection.vendor}+{connection.Database.__name__.lower()}", arguments)


def _ask(connection: Connection, sql: str) -> Sequence[Sequence[Any]]:
    """Past Django, whose tests count and forbid queries."""
    with connection.wrap_database_errors, contextlib.closing(connection.connection.cursor()) as it:
        it.execute(sql)
        rows: Sequence[Sequence[Any]] = it.fetchall()
    return rows


def _finish_with_transaction(connection: Connection, migration: Migration) -> None:
    """The next holder must see the commit. Django has no hook for a rollback, but drops this one."""

    def finish() -> None:
        migration.finish()

    connection.on_commit(finish)
    weakref.finalize(finish, migration.finish).atexit = False


@contextlib.contextmanager
def _guarding(migration: Migration) -> Iterator[None]:
    """Refuses each statement and commit after a loss, on any of this thread's connections."""

    def execute(send: Callable[..., Any], *args: Any) -> Any:
        migration.check()
        return send(*args)

    def commit(connection: Connection, send: Callable[[], None]) -> None:
        try:
            migration.check()
        except Lost:
            # Django goes back to autocommit next, which on MySQL would commit.
            connection.rollback()
            raise
        send()

    with contextlib.ExitStack() as undo:
        for alias in connections:
            # An alias that is never used need not have its driver installed.
            with contextlib.suppress(ImproperlyConfigured):
                connection: Any = connections[alias]
                undo.enter_context(connection.execute_wrapper(execute))
                undo.callback(setattr, connection, "commit", connection.commit)
                connection.commit = functools.partial(commit, connection, connection.commit)
        yield
