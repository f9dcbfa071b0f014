"""`migrate`, under the lock.

Django's command is patched: one of this app's own would displace another app's, or be displaced.
"""

import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from django.core.management.base import CommandError
from django.core.management.commands.migrate import Command
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.migrations.executor import MigrationExecutor

from .._errors import Error
from ._connection import lock

# Keeps the locks of the call that is running, unless that one only looks.
_locks: ContextVar[contextlib.ExitStack | None] = ContextVar("locks", default=None)


@functools.cache
def install() -> None:
    # A subclass may wait for the database first, or choose another. Or it may never call `handle`.
    _patch(Command, "execute", _run)
    _patch(Command, "handle", _handle)
    _patch(MigrationExecutor, "__init__", _load)


def _patch(kind: type, name: str, around: Callable[..., object]) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def patched(*args: object, **kwargs: object) -> object:
        return around(method, *args, **kwargs)

    setattr(kind, name, patched)


def _run(method: Callable[..., object], /, *args: object, **options: Any) -> object:
    only_looks = (options.get("plan") or options.get("check_unapplied")) and not options.get(
        "prune"
    )
    locks = contextlib.ExitStack()
    outer = _locks.set(None if only_looks else locks)
    try:
        with locks:
            return method(*args, **options)
    except Error as error:
        raise CommandError(str(error)) from error
    finally:
        _locks.reset(outer)


def _handle(handle: Callable[..., object], /, *args: object, **options: Any) -> object:
    def locked(*args: object, **options: Any) -> object:
        _lock(connections[options.get("database") or DEFAULT_DB_ALIAS])
        return handle(*args, **options)

    return _run(locked, *args, **options)


def _load(
    start: Callable[..., None], /, executor: object, connection: Any, *args: Any, **kwargs: Any
) -> None:
    """An executor reads which migrations are applied as it is made."""
    if connection is not None:
        _lock(connection)
    start(executor, connection, *args, **kwargs)


def _lock(connection: Any) -> None:
    if (locks := _locks.get()) is not None:
        locks.enter_context(lock(connection))
