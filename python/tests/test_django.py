"""What is particular to Django."""

import json

import pytest
from harness import EACH_KIND, POSTGRES, SQLITE, is_free
from project import INSERT, Project

PRELUDE = """
from django.core.management import call_command
from django.db import connection, transaction
from steps import pause
"""

IN_A_TRANSACTION = {
    "commit": """
with transaction.atomic():
    call_command("migrate")
    with transaction.atomic():
        call_command("migrate")
        transaction.set_rollback(True)
    pause()
""",
    "rollback": """
with transaction.atomic():
    call_command("migrate")
    pause()
    transaction.set_rollback(True)
""",
    "by hand": """
transaction.set_autocommit(False)
call_command("migrate")
pause()
transaction.commit()
""",
    "close": """
transaction.set_autocommit(False)
call_command("migrate")
pause()
connection.close()
""",
}

SUBCLASS = """
from django.core.management.commands import migrate
from django.db import connections
from django.db.migrations.executor import MigrationExecutor

class Command(migrate.Command):
    def handle(self, *args, **options):
        {}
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


def shell(project, code, **variables):
    return project.run("django-admin", "shell", "-c", PRELUDE + code, **variables)


@pytest.mark.parametrize("end", IN_A_TRANSACTION)
@pytest.mark.on(POSTGRES)
def test_inside_a_transaction_the_lock_lasts_until_its_end(db, locker, start, end):
    run = shell(Project(db.with_ledger(), start, "django"), IN_A_TRANSACTION[end] + "pause()")
    run.says("paused")
    assert not is_free(locker, "migrate")
    run.go_on().says("paused", 2)
    assert is_free(locker, "migrate")
    assert db.ledger() == ([1] if end in ("commit", "by hand") else [])
    run.go_on().exits()


@pytest.mark.on(POSTGRES)
def test_a_loss_before_that_end_rolls_it_back(db, start):
    run = shell(Project(db.with_ledger(), start, "django"), IN_A_TRANSACTION["commit"], LOG="INFO")
    run.says("paused")
    db.take_away("migrate")
    assert "dblock.Lost" in run.says("was lost").go_on().exits(1) and db.ledger() == []


@pytest.mark.parametrize(
    "body",
    [
        'super().handle(*args, **{**options, "database": "other"})',
        'MigrationExecutor(connections["other"]).migrate([("shop", "0001_initial")])',
    ],
)
@pytest.mark.on(SQLITE)
def test_a_subclass_locks_the_database_that_it_migrates(db, start, body):
    project, other = Project(db, start, "django"), db.sibling().with_ledger()
    (db.folder / "shop/management/commands/migrate.py").write_text(SUBCLASS.format(body))
    with (db.folder / "settings.py").open("a") as settings:
        print(
            f"DATABASES['other'] = {{**DATABASES['default'], 'NAME': '{other.path}'}}",
            file=settings,
        )
    with other.connect().named("migrate"):
        run = project.run().says("waiting for lock")
    assert "migrating" in run.exits() and other.ledger() == [1] and not db.path.exists()


@pytest.mark.on(POSTGRES)
def test_the_lock_assumes_djangos_role(db, start):
    db.with_ledger().sql(f"CREATE USER login_{db.name} NOINHERIT PASSWORD 'x' IN ROLE {db.name}")
    project = Project(db, start, "django")
    account = {"USER": f"login_{db.name}", "PASSWORD": "x", "OPTIONS": {"assume_role": db.name}}
    project.run(DATABASE=json.dumps({**project.django_settings(), **account})).exits()
    owner = "SELECT tableowner FROM pg_tables WHERE tablename = 'dblock_locks'"
    assert db.sql(owner) == [(db.name,)]


@pytest.mark.on(SQLITE)
def test_others_execute_wrappers_are_left_alone(db, start):
    steps = """
from django.db import connection
connection.execute_wrappers.append(lambda send, *args: print("theirs") or send(*args))
"""
    code = 'call_command("migrate"); print("after"); connection.cursor().execute("SELECT 1")'
    output = shell(Project(db, start, "django"), code, steps=steps).exits()
    assert output.endswith("after\ntheirs\n")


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


@pytest.mark.on(SQLITE)
def test_slips_in_the_settings_do_not_lose_the_lock(db, locker, start):
    project, settings = Project(db, start, "django"), db.folder / "settings.py"
    assert "bad DBLOCK" in project.run(settings="30m").exits(1)
    settings.write_text(settings.read_text().replace("dblock.django", "dblock"))
    with locker.named("migrate"):
        assert "is busy" in project.run(settings={"wait": 0}).exits(1)


@pytest.mark.on(*EACH_KIND)
def test_a_locker_from_the_settings(db, locker, start):
    code = 'import dblock\nwith dblock.django.locker().named("a"): pause()'
    run = shell(Project(db, start, "django"), code).says("paused")
    assert not is_free(locker, "a")
    run.go_on().exits()
