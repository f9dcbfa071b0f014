"""The ways of writing `env.py`."""

import contextlib
import signal

import pytest
import sqlalchemy as sa
from harness import DIRECT, EACH_KIND, MARIADB, MYSQL, POSTGRES, SQLITE, is_free, until
from project import INSERT, Project

import dblock
from dblock._work import Work


@pytest.mark.on(*EACH_KIND)
def test_under_begin_the_lock_lasts_until_the_commit(db, locker, start):
    project = Project(db.with_ledger(), start, "begin")
    first = project.run(AFTER="migrate(connection); pause()").says("paused")
    assert not is_free(locker, "migrate")
    second = project.run().says("waiting for lock")
    first.go_on().exits()
    assert "migrating" not in second.exits() and db.ledger() == [1]


@pytest.mark.on(*EACH_KIND)
def test_a_loss_before_that_commit_rolls_it_back(db, start):
    project = Project(db.with_ledger(), start, "begin")
    run = project.run(AFTER="pause()", LOG="INFO").says("paused")
    db.take_away("migrate")
    assert "dblock.Lost" in run.says("was lost").go_on().exits(1)
    assert db.ledger() == []


@pytest.mark.on(MYSQL, MARIADB)
def test_an_earlier_read_neither_blocks_the_holder_nor_hides_its_work(db, start):
    project = Project(db.with_ledger(), start, "begin")
    project.run("alembic", "ensure_version").exits()
    first = project.run(steps="pause(); sql('ALTER TABLE ledger ADD m INT')").says("paused")
    second = project.run(BEFORE="connection.exec_driver_sql('SELECT * FROM ledger')")
    second.says("waiting for lock")
    first.go_on().exits()
    assert "migrating" not in second.exits()


@pytest.mark.on(POSTGRES)
def test_with_asyncio(db, start):
    project = Project(db.with_ledger(), start, "asyncio")
    first = project.run(steps=f"pause(); {INSERT}").says("paused")
    project.run().says("waiting for lock").send(signal.SIGINT).exits(-signal.SIGINT)
    second = project.run().says("waiting for lock")
    first.go_on().exits()
    assert "migrating" not in second.exits() and db.ledger() == [1]


@pytest.mark.parametrize("failure", [None, KeyError])
@pytest.mark.on(*DIRECT)
def test_a_services_connection_is_left_as_it_was(db, locker, failure):
    name = {"application_name": "a 'shop' " * 6} if db.is_postgres else {}
    state = "SHOW application_name" if db.is_postgres else "SELECT RELEASE_ALL_LOCKS()"
    with sa.create_engine(db.with_ledger().sa_url, connect_args=name).connect() as connection:
        before = connection.exec_driver_sql(state).all()
        connection.commit()
        try:
            with dblock.alembic.lock(connection):
                assert not connection.in_transaction()
                assert len(locker.status()[0].tagged_sessions) == 1
                # A read that is left open keeps no lock.
                connection.exec_driver_sql("SELECT * FROM ledger")
                if failure:
                    raise failure
        except KeyError:
            pass
        assert is_free(locker, "migrate") and connection.exec_driver_sql(state).all() == before
        connection.rollback()
        assert connection.exec_driver_sql(state).all() == before


@pytest.mark.on(POSTGRES)
def test_a_rollback_or_a_close_gives_the_lock_back(db, locker):
    engine = sa.create_engine(db.with_ledger().sa_url)
    for end in (sa.Connection.rollback, sa.Connection.close):
        connection = engine.connect()
        with dblock.alembic.lock(connection), dblock.alembic.lock(connection):
            connection.exec_driver_sql("INSERT INTO ledger VALUES (1)")
        assert not is_free(locker, "migrate")
        end(connection)
        assert is_free(locker, "migrate") and db.ledger() == []


@pytest.mark.on(POSTGRES)
def test_a_loss_stops_the_blocks_other_connections_and_no_later_one(db):
    engine = sa.create_engine(db.sa_url)

    def is_refused():
        try:
            with engine.connect() as other:
                return not other.scalar(sa.select(1))
        except dblock.Lost:
            return True

    with (
        pytest.raises(dblock.Lost) as caught,
        engine.connect() as connection,
        dblock.alembic.lock(connection),
    ):
        db.take_away("migrate")
        until(is_refused)
    assert caught.value.__cause__ is None and not is_refused()


@pytest.mark.on(MYSQL)
def test_the_lock_follows_use(db, locker):
    with sa.create_engine(db.sa_url._replace(database=None)).connect() as connection:
        connection.exec_driver_sql(f"USE {db.name}")
        with dblock.alembic.lock(connection):
            assert not is_free(locker, "migrate")


@pytest.mark.on(SQLITE)
def test_a_database_in_memory_needs_no_lock(db, monkeypatch):
    monkeypatch.chdir(db.folder)
    with sa.create_engine("sqlite://").connect() as connection, dblock.alembic.lock(connection):
        assert list(db.folder.iterdir()) == []


def insert(connection):
    connection.exec_driver_sql("INSERT INTO ledger VALUES (1)")


@pytest.mark.on(POSTGRES)
def test_each_name_is_its_own_lock_on_one_connection(db, locker):
    with sa.create_engine(db.with_ledger().sa_url).begin() as connection:
        for name in "ab":
            with dblock.alembic.lock(connection, name=name):
                insert(connection)
        assert {holder.lock for holder in locker.status()} == {"a", "b"}
    assert locker.status() == []


@pytest.mark.on(POSTGRES, MYSQL)
def test_one_threads_connections_share_the_lock_of_one_database_only(db, locker, twin):
    engines = [sa.create_engine(it.with_ledger().sa_url) for it in (db, twin)]
    with engines[0].connect() as first, engines[0].connect() as second, engines[1].begin() as third:
        for connection in (first, second, third):
            with dblock.alembic.lock(connection, wait=0):
                insert(connection)
        first.commit()
        assert not is_free(locker, "migrate") and not is_free(twin.connect(), "migrate")
        second.commit()
        assert is_free(locker, "migrate")


@pytest.mark.parametrize("is_lost", [False, True])
@pytest.mark.on(POSTGRES, MYSQL)
def test_a_two_phase_transaction(db, locker, caplog, is_lost):
    caplog.set_level("INFO", "dblock")
    with sa.create_engine(db.with_ledger().sa_url).connect() as connection:
        transaction = connection.begin_twophase()
        with dblock.alembic.lock(connection):
            insert(connection)
        assert not is_free(locker, "migrate")
        if is_lost:
            db.take_away("migrate")
            until(lambda: "was lost" in caplog.text)
        with pytest.raises(dblock.Lost) if is_lost else contextlib.nullcontext():
            transaction.commit()
        assert is_free(locker, "migrate") and db.ledger() == ([] if is_lost else [1])


@pytest.mark.on(POSTGRES)
def test_a_snapshot_from_before_the_lock_is_refused(db, locker):
    engine = sa.create_engine(db.with_ledger().sa_url, isolation_level="REPEATABLE READ")
    with engine.begin() as connection:
        connection.exec_driver_sql("SET search_path = public")
        with dblock.alembic.lock(connection):
            pass
        with pytest.raises(dblock.ConfigError, match="snapshot"), dblock.alembic.lock(connection):
            pytest.fail("it was let in")
    assert is_free(locker, "migrate")


@pytest.mark.on(POSTGRES)
def test_a_commit_that_fails_is_sqlalchemys_error_and_lets_go(db, locker):
    db.sql("CREATE TABLE ledger (n INT UNIQUE DEFERRABLE INITIALLY DEFERRED)", db.sa_url)
    begin = sa.create_engine(db.sa_url).begin()
    with pytest.raises(sa.exc.IntegrityError), begin as it, dblock.alembic.lock(it):
        insert(it)
        insert(it)
    assert is_free(locker, "migrate")


@pytest.mark.on(POSTGRES)
def test_a_long_wait_prepares_no_statement_that_a_pooler_would_lose(db, locker, monkeypatch):
    held, pings, ping = locker.named("migrate").acquire(), [], Work.keep_alive

    def count(work):
        pings.append(ping(work))
        if len(pings) == 10:
            held.release()

    monkeypatch.setattr("dblock._blocking.INTERVAL", 0.01)
    monkeypatch.setattr(Work, "keep_alive", count)
    with sa.create_engine(db.sa_url).connect() as connection, dblock.alembic.lock(connection):
        assert connection.exec_driver_sql("SELECT name FROM pg_prepared_statements").all() == []
