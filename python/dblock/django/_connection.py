"""The lock for one of Django's connections."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from .. import _blocking, _hold, _migration
from .._errors import ConfigError, Lost, Unsupported
from .._login import Login, of_arguments, of_sqlite
from .._work import KINDS, Work


@contextlib.contextmanager
def lock(connection: Any) -> Iterator[None]:
    if _migration.is_migrating(connection):
        yield
        return
    # If there is no database, Django has a message of its own.
    connection.ensure_connection()
    run, login = functools.partial(_run, connection), functools.partial(login_of, connection)
    work = Work(connection.vendor, "django", run, login, _blocking.wait, not connection.autocommit)
    _guard(connection)
    for alias in connections:
        # An alias that is never used need not have its driver installed.
        with contextlib.suppress(ImproperlyConfigured):
            _guard(connections[alias])
    settings = connection.settings_dict.get("DBLOCK", {})
    if not isinstance(settings, Mapping):
        raise ConfigError('bad DBLOCK: it must be a dictionary, as in {"wait": "30m"}')
    hold = _hold.take(work, **settings)
    if hold is None:
        yield
        return

    def awaits_commit() -> bool:
        is_open = connection.connection is not None and not connection.closed_in_transaction
        return is_open and not connection.autocommit

    with _migration.block(connection, work, hold, awaits_commit, connection.close):
        yield


def login_of(connection: Any, **replaced: object) -> Login:
    if connection.vendor not in KINDS:
        message = f"dblock cannot read Django's settings for {connection.vendor}"
        raise Unsupported(message, "give `dblock.connect` the database's URL")
    arguments = {**connection.get_connection_params(), **replaced}
    if connection.vendor == "sqlite":
        return of_sqlite(os.fspath(arguments["database"]))
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        role = role.replace("\\", "\\\\").replace(" ", "\\ ")
        arguments["options"] = f"{arguments.get('options', '')} -c role={role}".lstrip()
    return of_arguments(f"{connection.vendor}+{connection.Database.__name__.lower()}", arguments)


def _run(connection: Any, sql: str, commits: bool = False) -> Sequence[Sequence[Any]]:
    """Past Django, whose tests count and forbid queries."""
    with connection.wrap_database_errors, contextlib.closing(connection.connection.cursor()) as it:
        it.execute(sql)
        rows: Sequence[Sequence[Any]] = it.fetchall()
        if commits:
            connection.connection.commit()
    return rows


def _execute(send: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    _migration.check(context["connection"])
    return send(sql, params, many, context)


def _guard(connection: Any) -> None:
    """From now on it sends no statement or commit after a loss, and says when a transaction ends."""
    if _execute in connection.execute_wrappers:
        return
    # In front, since others remove theirs from the end.
    connection.execute_wrappers.insert(0, _execute)
    commit, rollback, close = connection.commit, connection.rollback, connection.close

    def commit_if_held() -> None:
        try:
            _migration.check(connection)
        except Lost:
            # Django goes back to autocommit next, which on MySQL would commit.
            connection.rollback()
            raise
        commit()
        _migration.after_transaction(connection, True)

    def roll_back() -> None:
        rollback()
        _migration.after_transaction(
            connection, False, functools.partial(_run, connection, commits=True)
        )

    def close_and_let_go() -> None:
        try:
            close()
        finally:
            _migration.after_transaction(connection, False)

    connection.commit, connection.rollback = commit_if_held, roll_back
    connection.close = close_and_let_go
