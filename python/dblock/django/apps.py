"""Puts the lock around `migrate`."""

from django.apps import AppConfig


class DblockConfig(AppConfig):
    name = "dblock.django"
    label = "dblock"

    def ready(self) -> None:
        from ._migrate import install

        install()
