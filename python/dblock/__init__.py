"""Locks held by a database session, so that a killed process never leaves one stuck.

locker = dblock.connect("postgres://app@db/shop")
with locker.named("reindex", wait=30) as held:
    held.check()
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ._errors import (
    Busy,
    ConfigError,
    Error,
    Lost,
    Overdue,
    PermissionDenied,
    Skipped,
    Unavailable,
    Unsupported,
)
from ._held import Held
from ._keywords import Duration, Options, Settings
from ._lock import Job, Lock
from ._locker import Locker, connect
from ._native import VERSION
from ._records import Activity, Holder, Run

__version__ = VERSION
__all__ = [
    "Activity",
    "Busy",
    "ConfigError",
    "Duration",
    "Error",
    "Held",
    "Holder",
    "Job",
    "Lock",
    "Locker",
    "Lost",
    "Options",
    "Overdue",
    "PermissionDenied",
    "Run",
    "Settings",
    "Skipped",
    "Unavailable",
    "Unsupported",
    "connect",
]

if TYPE_CHECKING:
    from . import alembic as alembic
    from . import django as django
else:

    def __getattr__(name: str) -> ModuleType:
        # The tools are slow to import, and may not be installed.
        if name in ("alembic", "django"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
