"""The lock for Django. Add `"dblock.django"` to `INSTALLED_APPS`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._keywords import Settings
from .._locker import Locker

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["locker"]


def locker(using: str = "default", **settings: Unpack[Settings]) -> Locker:
    """A locker that logs in as this one of `DATABASES` does, when it is first used."""
    from django.db import connections

    from ._connection import login_of

    url, settings = login_of(connections[using]).with_settings(settings)
    return Locker(url, **settings)
