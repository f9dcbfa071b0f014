"""What is promised for Alembic and Django alike."""

import contextlib
import signal

import pytest
import sqlalchemy as sa
from harness import DIRECT, EACH_KIND, MYSQL, POOLER, POSTGRES, SQLITE, is_free, until
from project import INSERT, Project


@pytest.fixture(params=["connect", "django"])
def project(request, db, start):
    return Project(db, start, request.param)


def test_many_instances_apply_a_first_migration_once(db, project):
    steps = f"pause(); sql('CREATE TABLE ledger (n INT)'); {INSERT}"
    instances = [project.run(steps=steps) for _ in range(3)]
    until(lambda: sum("waiting for lock" in it.output for it in instances) == 2)
    for instance in instances:
        instance.go_on()
    outputs = [instance.exits() for instance in instances]
    assert db.ledger() == [1] and sum("migrating" in output for output in outputs) == 1
    assert "migrating" not in project.run().exits() and db.connect().status() == []


@pytest.mark.on(*EACH_KIND)
def test_a_busy_lock_fails_it_and_ctrl_c_ends_the_wait(db, locker, project):
    with locker.named("deploy"):
        assert "is busy" in project.run(settings={"name": "deploy", "wait": 0}).exits(1)
        waiter = project.run(settings={"name": "deploy"}).says("waiting for lock")
        assert "migrating" not in waiter.send(signal.SIGINT).exits(-signal.SIGINT)


def test_no_statement_is_sent_after_a_loss(db, project):
    db.with_ledger()
    run = project.run(steps=f"pause(); {INSERT}", LOG="INFO").says("paused")
    db.take_away("migrate")
    output = run.says("was lost").go_on().exits(1)
    assert "sent:" not in output and output.count("was lost") > 1 and db.ledger() == []
    project.run().exits()
    assert db.ledger() == [1]


@contextlib.contextmanager
def killed_in_a_statement(db, project):
    """The statement waits for a row until the block's end. Gives the ids of the sessions in it."""
    db.with_ledger().sql("CREATE TABLE gate AS SELECT 7 AS n", db.sa_url)

    def blocked():
        return [id for id, sql in db.sessions().items() if "SELECT n FROM gate" in (sql or "")]

    with sa.create_engine(db.sa_url, poolclass=sa.NullPool).connect() as keeper:
        keeper.exec_driver_sql("UPDATE gate SET n = 8")
        victim = project.run(steps="sql('INSERT INTO ledger SELECT n FROM gate FOR UPDATE')")
        until(blocked)
        victim.kill()
        yield blocked


@pytest.mark.on(*DIRECT)
def test_a_killed_runs_statement_is_ended(db, project):
    with killed_in_a_statement(db, project) as blocked:
        project.run(settings={"wait": 30}).exits()
        assert not blocked()
    assert db.ledger() == [1]


@pytest.mark.on(POOLER)
def test_behind_a_pooler_it_is_waited_for_and_no_session_keeps_a_tag(db, project):
    with killed_in_a_statement(db, project) as blocked:
        names = db.sql(f"SELECT application_name FROM pg_stat_activity WHERE usename = '{db.name}'")
        assert "dblock-" not in str(names)
        output = project.run(settings={"wait": 2}).exits(1)
        assert "migrating" not in output and f"session {blocked()[0]} is in a statement" in output
    project.run().says("migrating").exits()


@pytest.mark.on(*EACH_KIND)
def test_a_migration_that_fails_shows_its_own_error(db, locker, project):
    output = project.run(steps="sql('SELECT * FROM nowhere')").exits(1)
    assert "nowhere" in output.split("Traceback")[-1] and "dblock." not in output.splitlines()[-1]
    assert locker.status() == []


@pytest.mark.on(POSTGRES, POOLER, MYSQL)
def test_a_lock_in_another_database_is_refused(db, project):
    db.with_ledger()
    other = db.sibling()
    output = project.run(settings={"url": other.url}).exits(1)
    assert f"its lock is in the database '{other.name}'" in output and "migrating" not in output
    project.run(settings={"url": db.url}).says("migrating").exits()


@pytest.mark.on(POSTGRES, MYSQL)
def test_so_is_one_of_the_same_name_on_another_server(db, project, twin):
    output = project.run(settings={"url": twin.url}).exits(1)
    assert "its lock is on another server" in output and "migrating" not in output


def test_it_does_not_wait_for_its_own_wrapper(db, project):
    db.with_ledger()
    wrapper = ["dblock", "run", "--url", db.url, "--lock", "migrate", "--"]
    assert "waiting" not in project.run(*wrapper, *project.migrate).exits()
    assert db.ledger() == [1] and db.connect().status() == []


@pytest.mark.on(POSTGRES)
def test_migrations_under_one_wrapper_take_turns(db, project):
    db.with_ledger()
    wrapper = ["dblock", "run", "--url", db.url, "--lock", "migrate"]
    twice = "exec 3<&0; {0} <&3 & {0} && wait $!".format(" ".join(project.migrate))
    run = project.run(*wrapper, "--", "sh", "-c", twice, steps=f"pause(); {INSERT}")
    run.says("waiting for lock").go_on().exits()
    assert db.ledger() == [1]
    # A reader keeps no other reader out.
    assert "enclosing" in project.run(*wrapper, "--shared", "--", *project.migrate).exits(1)


@pytest.mark.on(SQLITE)
def test_a_wrapper_on_another_database_is_no_cover(db, locker, project):
    wrapper = ["dblock", "run", "--url", db.sibling().url, "--lock", "migrate", "--"]
    with locker.named("migrate"):
        assert "is busy" in project.run(*wrapper, *project.migrate, settings={"wait": 0}).exits(1)


@pytest.mark.on(POSTGRES)
def test_offline_modes_take_no_lock(db, locker, project):
    if project.style == "django":
        commands = [("migrate --plan", 0), ("migrate --check", 1), ("sqlmigrate shop 0001", 0)]
    else:
        commands = [("upgrade head --sql", 0), ("current", 0)]
    with locker.named("migrate"):
        for words, code in commands:
            run = project.run(project.migrate[0], *words.split(), settings={"wait": 0})
            assert "busy" not in run.exits(code)


def test_dblocks_tables_show_in_no_check(db, locker, project):
    db.with_ledger()
    project.run().exits()
    locker.named("a", token=True).recorded().acquire().release()
    if project.style == "django":
        project.run("django-admin", "makemigrations", "--check").exits()
        return
    project.run("alembic", "check").exits()
    db.sql("CREATE TABLE dblock_ours (n INT)", db.sa_url)
    output = project.run("alembic", "check").exits(255)
    assert "dblock_ours" in output and "dblock_runs" not in output


@pytest.mark.on(POSTGRES, POOLER)
def test_waiters_do_not_hold_up_an_index_build(db, locker, project):
    db.with_ledger()
    build = "sql('CREATE INDEX CONCURRENTLY by_n ON ledger (n)')"
    if project.style != "django":
        build = f"with op.get_context().autocommit_block(): {build}"
    builder = project.run(steps=f"pause()\n{build}").says("paused")
    waiter = project.run().says("waiting for lock")
    builder.go_on().exits()
    assert "migrating" not in waiter.exits() and is_free(locker, "migrate")


@pytest.mark.on(POSTGRES)
def test_a_migration_can_fork_workers(db, project):
    db.with_ledger()
    if project.style == "django":
        work = "from django.db import connection as c; c.connection = None; c.cursor().execute('SELECT 1')"
    else:
        work = "import sqlalchemy as s; s.create_engine(op.get_bind().engine.url).connect().scalar(s.select(1))"
    steps = (
        f"import os\nif os.fork() == 0:\n  {work}; os._exit(0)\nassert os.wait()[1] == 0; {INSERT}"
    )
    project.run(steps=steps).exits()
    assert db.ledger() == [1]


@pytest.mark.parametrize("style", ["connect", "asyncio", "django"])
@pytest.mark.on(POSTGRES)
def test_a_waiters_own_connection_does_not_idle_out(db, locker, start, style):
    project = Project(db.with_ledger(), start, style)
    with locker.named("migrate"):
        db.sql(f"ALTER USER {db.name} SET idle_session_timeout = '4s'")
        waiter = project.run().says("waiting for lock")
        with sa.create_engine(db.sa_url, poolclass=sa.NullPool).connect() as later:
            idler = later.connection.dbapi_connection.info.backend_pid
            until(lambda: idler not in db.sessions())
    assert "migrating" in waiter.exits()


@pytest.mark.on(POSTGRES)
def test_a_wait_for_a_second_connection_shows(db, project):
    db.with_ledger().sql(f"ALTER USER {db.name} CONNECTION LIMIT 1")
    until(lambda: not db.sessions())
    run = project.run().says("waiting for the server")
    db.sql(f"ALTER USER {db.name} CONNECTION LIMIT -1")
    assert "migrating" in run.exits()
