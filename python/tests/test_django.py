"""What is particular to Django."""

import pytest
from harness import EACH_KIND, POSTGRES, SQLITE, is_free
from project import INSERT, Project

IN_A_TRANSACTION = """
from django.core.management import call_command
from django.db import transaction
from steps import pause
with transaction.atomic():
    call_command("migrate")
    call_command("migrate")
    pause()
    transaction.set_rollback({})
pause()
"""

TESTS = """
from django.core.management import call_command
from django.test import TestCase

class Tests(TestCase):
    def test_a_migration(self):
        call_command("migrate", "--fake")
"""


@pytest.mark.on(*EACH_KIND)
def test_no_commit_is_sent_after_a_loss(db, start):
    project = Project(db.with_ledger(), start, "django")
    run = project.run(steps=f"with atomic(): {INSERT}; pause()", LOG="INFO").says("paused")
    db.take_away("migrate")
    output = run.says("was lost").go_on().exits(1)
    assert 'CommandError: lock "migrate" was lost' in output and db.ledger() == []
    assert "the shop's own command" in output


@pytest.mark.parametrize("rolls_back", [False, True])
@pytest.mark.on(POSTGRES)
def test_inside_a_transaction_the_lock_lasts_until_its_end(db, locker, start, rolls_back):
    project = Project(db.with_ledger(), start, "django")
    run = project.run("django-admin", "shell", "-c", IN_A_TRANSACTION.format(rolls_back))
    run.says("paused")
    assert not is_free(locker, "migrate")
    run.go_on().says("paused", 2)
    assert is_free(locker, "migrate") and db.ledger() == ([] if rolls_back else [1])
    run.go_on().exits()


@pytest.mark.on(*EACH_KIND)
def test_djangos_own_tests_run_and_drop_their_database(db, start):
    if db.server == POSTGRES:
        db.sql(f"ALTER USER {db.name} CREATEDB")
    elif db.server != SQLITE:
        db.sql(f"GRANT ALL ON test_{db.name}.* TO {db.name}")
    project = Project(db, start, "django")
    (db.folder / "shop/tests.py").write_text(TESTS)
    output = project.run("django-admin", "test", "shop", "--noinput", steps="pass").exits()
    assert "Ran 1 test" in output and "Destroying test database" in output


@pytest.mark.on(SQLITE)
def test_strategy_none_turns_it_off(db, locker, start):
    with locker.named("migrate"):
        Project(db.with_ledger(), start, "django").run(settings={"strategy": "none"}).exits()
    assert db.ledger() == [1]
