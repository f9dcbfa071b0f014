"""The exceptions."""

from collections.abc import Sequence

from ._records import Holder, holders_in


class Error(Exception):
    """Any failure of dblock's. Its text has the message, any holders and the remedy."""

    message: str
    """What happened."""
    remedy: str | None
    """What to do about it, where there is advice."""

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(f"{message}\n  help: {remedy}" if remedy else message)
        self.message, self.remedy = message, remedy


class Busy(Error):
    """Someone else still held the lock when the wait ran out."""

    holders: Sequence[Holder] = ()


class Enclosed(Busy):
    """The holder is a `dblock run` that waits for this process."""


class Lost(Error):
    """The lock was held and no longer is. Loss is final."""


class Overdue(Lost):
    """The lock has been held for longer than its `max_hold`."""


class Skipped(Error):
    """The journal says that a job's work is done, so its block was not entered."""


class Unavailable(Error):
    """The server cannot be reached or has stopped answering, or the lock table is blocked."""


class PermissionDenied(Error):
    """The server refused the login, or the account lacks a right."""


class ConfigError(Error, ValueError):
    """A bad URL, name, duration or combination of settings."""


class Unsupported(Error):
    """This database cannot do what was asked, or a lock on it would exclude nobody."""


# Tracebacks are to show the names that programs use.
for _kind in (Error, Overdue, *Error.__subclasses__()):
    _kind.__module__ = "dblock"


def build(kind: str, text: str, message: str, remedy: str | None, holders: str) -> Error:
    """Makes the exception for an error of the native module."""
    error: Error = globals()[kind](message, remedy)
    error.args = (text,)
    if isinstance(error, Busy):
        error.holders = holders_in(holders)
    return error
