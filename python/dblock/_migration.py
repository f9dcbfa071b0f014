"""A tool's run under its lock, from the start of a block until its transaction has ended."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ._errors import Lost
from ._hold import Hold
from ._work import Work


@dataclass(eq=False)
class _Migration:
    hold: Hold | None
    """`None` once it has let go."""
    untag: str | None = None
    is_in_block: bool = True

    def check(self) -> None:
        # A child that the migration has forked works under its parent's lock, and cannot ask.
        if self.hold and not self.hold.held._is_inherited:
            self.hold.held.check()

    def is_lost(self) -> bool:
        try:
            self.check()
        except Lost:
            return True
        return False

    def remove_tag(self, run: Callable[[str], object]) -> None:
        # A session that does not answer keeps its tag, and is ended.
        if self.untag and not self.is_lost():
            with contextlib.suppress(Exception):
                run(self.untag)

    def let_go(self, raised: BaseException | None) -> None:
        hold, self.hold = self.hold, None
        if hold and not hold.held._is_inherited:
            hold.leave(raised)


_of_connection: WeakKeyDictionary[object, list[_Migration]] = WeakKeyDictionary()
# Those whose blocks this thread or task is in. They may use any connection.
_enclosing: ContextVar[tuple[_Migration, ...]] = ContextVar("enclosing", default=())


def is_migrating(connection: object) -> bool:
    return any(migration.is_in_block for migration in _of_connection.get(connection, ()))


def check(connection: object) -> None:
    """Raises `Lost` unless a statement or a commit may be sent."""
    for migration in (*_enclosing.get(), *_of_connection.get(connection, ())):
        migration.check()


@contextlib.contextmanager
def block(
    connection: object,
    work: Work,
    hold: Hold,
    awaits_commit: Callable[[], bool],
    discard: Callable[[], None],
) -> Iterator[None]:
    """`discard` closes the connection, with its transaction and its tag."""
    migration, raised, guard = _Migration(hold), None, hold.held._guard
    _of_connection.setdefault(connection, []).append(migration)
    outer = _enclosing.set((*_enclosing.get(), migration))
    try:
        migration.check()
        # A pooler would pass the session on to other clients, and the tag with it.
        if guard.tag and not guard.is_pooled and work.kind != "sqlite":
            migration.untag = work.tag(guard.tag, hold.users)
        yield
    except BaseException as error:
        raised = error
        raise
    finally:
        _enclosing.reset(outer)
        try:
            if migration.is_lost():
                discard()
            elif not hold.held._is_inherited:
                migration.remove_tag(work.run)
        finally:
            migration.is_in_block = False
            # The next holder must see the commit.
            if migration.is_lost() or not awaits_commit():
                migration.let_go(raised)


def after_transaction(
    connection: object, has_committed: bool, run_alone: Callable[[str], object] | None = None
) -> None:
    """Lets go of the locks that were kept for it. After a rollback, `run_alone` commits a query."""
    migrations = _of_connection.get(connection, [])
    with contextlib.ExitStack() as each:
        if not has_committed:
            each.enter_context(contextlib.suppress(Lost))
        for migration in [it for it in reversed(migrations) if not it.is_in_block]:
            migrations.remove(migration)
            each.callback(migration.let_go, None)
            # On PostgreSQL a rollback puts the tag back.
            if run_alone:
                migration.remove_tag(run_alone)
