"""What dblock asks of the *work*: the connection on which a tool migrates."""

import contextlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from ._login import Login
from ._native import Call

T = TypeVar("T")

KINDS = ("postgresql", "mysql", "mariadb", "sqlite")

# Naming a catalog keeps Pgpool-II from asking a standby.
_POSTGRES_PLACE = (
    "SELECT datname::text, extract(epoch FROM pg_postmaster_start_time())::text "
    "FROM pg_catalog.pg_database WHERE datname = current_database()"
)
# The server looks for this many of a tag's locks.
_MYSQL_TAGS = 8


class Wait(Protocol):
    def __call__(self, call: "Call[T]", meanwhile: Callable[[], object] | None = None, /) -> T: ...


class Work(NamedTuple):
    kind: str
    program: str
    run: Callable[[str], Sequence[Sequence[Any]]]
    """Runs a query, and leaves the connection's transaction as it was."""
    login: Callable[..., Login]
    """How it has logged in, but for these arguments of the driver's."""
    wait: Wait
    is_in_transaction: bool

    def keep_alive(self) -> None:
        """A server or a network may drop a connection that is idle for the length of a wait."""
        # On PostgreSQL this would begin the transaction, and so take its snapshot or a pooler's session.
        if self.kind != "postgresql" or not self.is_in_transaction:
            # psycopg prepares a text that recurs, which fails behind a pooler.
            self.run(f"SELECT {secrets.randbits(31)}")

    def ask(self, sql: str) -> list[str | None]:
        """The first row, as texts."""
        return [_text(value) for value in self.run(sql)[0]]

    def file(self) -> str:
        """For SQLite. It is empty if the database is in memory."""
        return next(str(row[2]) for row in self.run("PRAGMA database_list") if row[1] == "main")

    @contextlib.contextmanager
    def question_of_place(self) -> Iterator[str]:
        """A query with the same answer only in the work's database, on its server. It names that first."""
        if self.kind == "postgresql":
            yield _POSTGRES_PLACE
            return
        mark = f"dblock-place-{secrets.token_hex(8)}"
        self.run(f"SELECT GET_LOCK('{mark}', 0)")
        try:
            yield f"SELECT DATABASE(), CAST(IS_USED_LOCK('{mark}') AS CHAR)"
        finally:
            self.run(f"SELECT RELEASE_LOCK('{mark}')")

    def tag(self, tag: str, number: int) -> str:
        """Marks the session as a run's. Gives the query that undoes that, and may be repeated."""
        if self.kind != "postgresql":
            self.run(f"SELECT GET_LOCK('{tag}.{number % _MYSQL_TAGS}', 0)")
            return f"SELECT RELEASE_LOCK('{tag}.{number % _MYSQL_TAGS}')"
        name = "current_setting('application_name')"
        old, _ = self.ask(
            f"SELECT {name}, set_config('application_name', '{tag} ' || {name}, false)"
        )
        text = f"convert_from(decode('{(old or '').encode().hex()}', 'hex'), 'UTF8')"
        return f"SELECT set_config('application_name', {text}, false) WHERE {name} ~ '^{tag}'"


def _text(value: object) -> str | None:
    if value is None:
        return None
    return value.decode() if isinstance(value, bytes | bytearray) else str(value)
