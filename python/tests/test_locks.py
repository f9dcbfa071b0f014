"""The kinds of lock, and what they report."""

import contextlib
import functools
import json
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from harness import DIRECT, EACH_KIND, MYSQL, POSTGRES, SQLITE, is_free, until

import dblock


def test_it_is_the_commands_lock(db, start):
    locker = db.with_ledger().connect(owner="web-1")
    with locker.named("a b", program="shop") as held:
        held.check()
        start("dblock", "run", "--url", db.url, "--lock", "a b", "--no-wait", "--", "true").exits(
            75
        )
        (shown,) = json.loads(start("dblock", "status", "--url", db.url, "--json").exits())
        assert (shown["lock"], shown["owner"], shown["pid"]) == ("a b", "web-1", os.getpid())
        (holder,) = locker.status()
        assert (holder.state, holder.program, holder.tag) == ("held", "shop", held.tag)
        assert abs(datetime.now(timezone.utc) - holder.since) < timedelta(minutes=5)
    assert locker.status() == []
    with pytest.raises(dblock.Lost, match="released"):
        held.check()

    start("dblock", "run", "--url", db.url, "--", "sh", "-c", "echo in; read x").says("in")
    assert locker.changelog().try_acquire() is None


@pytest.mark.on(*EACH_KIND)
def test_busy_has_the_holder_and_the_remedy(db, caplog):
    caplog.set_level("INFO", "dblock")
    locker = db.with_ledger().connect(owner="web-1")
    lock = locker.named("a", wait=timedelta(milliseconds=300))
    with locker.named("a"), pytest.raises(dblock.Busy) as caught, lock:
        pass
    busy = pickle.loads(pickle.dumps(caught.value))
    assert [holder.owner for holder in busy.holders] == ["web-1"]
    assert busy.message == 'lock "a" is still busy after 300ms'
    assert "`wait`" in busy.remedy and "Lock::" not in busy.remedy
    assert all(part in str(busy) for part in (busy.message, "held by web-1", busy.remedy))
    assert 'waiting for lock "a": held by web-1' in caplog.text


def test_threads_that_share_a_lock_take_turns(locker):
    inside, most = [], []

    @locker.named("a")
    def work(number):
        """Its own."""
        inside.append(number)
        most.append(len(locker.named("b").status() + inside))
        inside.remove(number)
        return number

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(24))) == list(range(24))
    assert set(most) == {1} and work.__doc__ == "Its own."


@pytest.mark.on(POSTGRES, SQLITE)
def test_readers_share_and_each_block_releases_its_own(locker):
    reading, has_entered, may_leave = (
        locker.named("a", shared=True),
        *(threading.Event() for _ in "ab"),
    )

    def read_first():
        with reading:
            has_entered.set()
            may_leave.wait()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(read_first)
        has_entered.wait()
        with reading as second:
            may_leave.set()
            first.result()
            second.check()
            assert not is_free(locker, "a")
    assert is_free(locker, "a")


@pytest.mark.on(SQLITE)
def test_a_block_releases_its_own_however_it_is_left(locker):
    lock = locker.named("a", slots=3)

    def steps():
        with lock as held:
            yield held

    first, second = steps(), steps()
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        holds = [next(first), pool.submit(next, second).result(), stack.enter_context(lock)]
        pool.submit(list, first).result()
        holds[2].check()
        stack.close()
        holds[1].check()
        list(second)
    assert locker.status() == []


@pytest.mark.on(*EACH_KIND)
def test_slots_and_sets(locker):
    slots = locker.named("a", slots=2, wait=0)
    with slots, slots:
        assert slots.try_acquire() is None
    with locker.all(iter(["a", "b"])):
        assert not is_free(locker, "a") and not is_free(locker, "b")
    with pytest.raises(TypeError):
        locker.all("ab")


@pytest.mark.on(*EACH_KIND)
def test_tokens_grow(locker):
    with locker.named("a", token=True) as first, locker.named("b") as plain:
        assert plain.token is None
    with locker.named("a", token=True) as second:
        assert second.token > first.token


@pytest.mark.on(*EACH_KIND)
def test_a_lease_is_extended_or_expires(db):
    with db.connect(strategy="lease", ttl="1h").named("a") as held:
        (before,) = db.connect().named("a").status()
        until(lambda: held.extend() or db.connect().named("a").status()[0].expires > before.expires)
    with pytest.raises(dblock.Lost), db.connect(strategy="lease", ttl=1).named("a") as held:
        held.sleep(60)


@pytest.mark.on(SQLITE)
def test_an_acquired_lock_lasts_until_its_release(locker):
    locker.named("a").acquire()
    held = locker.named("b").acquire()
    locker.close()
    assert not is_free(locker, "a")
    held.release()
    held.release()
    assert is_free(locker, "b")


def test_a_loss_is_heard_logged_and_raised_on_leaving(db, locker, caplog):
    caplog.set_level("INFO", "dblock")
    with pytest.raises(dblock.Lost, match='lock "a" was lost') as caught, locker.named("a") as held:
        held.sleep(0.01)
        db.take_away("a")
        # No call of dblock's is under way.
        until(lambda: "was lost" in caplog.text)
        with pytest.raises(dblock.Lost):
            held.sleep(60)
    # A failed assertion in the block would be its cause.
    assert caught.value.__cause__ is None


@pytest.mark.on(POSTGRES, MYSQL)
def test_a_loss_is_raised_in_place_of_the_error_that_it_may_have_caused(db, locker):
    with pytest.raises(KeyError), locker.named("a"):
        raise KeyError
    with pytest.raises(dblock.Lost) as caught, locker.named("a"):
        db.take_away("a")
        raise KeyError
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.on(SQLITE)
def test_max_hold(locker):
    with pytest.raises(dblock.Overdue, match="`max_hold`"), locker.named("a", max_hold=0.1) as held:
        held.sleep(60)
    assert is_free(locker, "a")


def test_once_records_only_a_success(db):
    locker, runs = db.with_ledger().connect(), []
    job = locker.named("a").once("v1")
    for failure in (KeyError, SystemExit):
        with pytest.raises(failure), job:
            raise failure
    with job as held:
        assert held.previous == "failed"
    with pytest.raises(dblock.Skipped), job:
        runs.append("block")
    assert job(runs.append)("function") is None and runs == []
    assert [run.outcome for run in locker.history()] == ["succeeded", "failed", "failed"]
    assert [run.once for run in job.history(1)] == ["v1"]


@pytest.mark.on(SQLITE)
def test_intervals_and_plain_records(locker):
    hourly = locker.named("a").min_interval("1h")(lambda: "ran")
    assert (hourly(), hourly()) == ("ran", None)
    recorded = locker.named("a").recorded()
    recorded.acquire().abort()
    recorded.acquire().release()
    assert [run.outcome for run in locker.history()] == ["succeeded", "failed", "succeeded"]
    # Another job's skip is this one's failure.
    with pytest.raises(dblock.Skipped):
        locker.named("b").once("x")(locker.named("a").min_interval("1h").acquire)()
    with pytest.raises(TypeError):
        locker.named("a").once(None)


@pytest.mark.on(SQLITE)
def test_work_that_would_run_after_the_release_is_refused(locker):
    async def later():
        pass

    def steps():
        yield 1

    job = locker.named("a").once("v1")
    with pytest.raises(TypeError, match="generator"):
        job(steps)
    with pytest.raises(TypeError, match="coroutine"):
        job(lambda: later())()
    with pytest.raises(TypeError, match="generator"):
        job(contextlib.contextmanager(steps))()
    assert [run.outcome for run in job.history()] == ["failed"] * 2
    assert job(functools.wraps(steps)(lambda: list(steps())))() == [1]


@pytest.mark.on(*DIRECT)
def test_closing_leaves_no_connection(db):
    db.connect().close()
    with db.connect() as locker, locker.named("a"):
        assert db.sessions()
    until(lambda: not db.sessions())


@pytest.mark.on(POSTGRES)
def test_with_no_report_a_holder_still_shows(db):
    with db.connect(no_report=True).named("a"):
        assert [holder.state for holder in db.connect().status()] == ["held"]
    assert db.connect().status() == []


@pytest.mark.on(SQLITE)
def test_it_does_not_wait_for_its_own_wrapper(db, start):
    script = db.script('dblock.connect(url).named("a", wait="forever").acquire()')
    output = start("dblock", "run", "--url", db.url, "--lock", "a", "--", *script).exits(1)
    assert "held by an enclosing dblock run" in output
