"""Many applications have a `migrate` of their own, which must not displace the lock."""

from django.core.management.commands import migrate


class Command(migrate.Command):
    def handle(self, *args, **options):
        print("the shop's own command")
        return super().handle(*args, **options)
