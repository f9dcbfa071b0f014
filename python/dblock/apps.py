"""Django looks here if `INSTALLED_APPS` has only `"dblock"`, which would otherwise lock nothing."""

from .django.apps import DblockConfig

__all__ = ["DblockConfig"]
