"""Signals, a busy interpreter, forks and the exit."""

import signal
import sys

import pytest
from harness import DIRECT, EACH_KIND, POSTGRES, SQLITE, is_free, until


@pytest.mark.on(*EACH_KIND)
def test_ctrl_c_ends_a_wait_and_leaks_nothing(locker, python):
    with locker.named("a"):
        waiter = python("""
            logging.basicConfig(level="INFO")
            locker = dblock.connect(url)
            try:
                with locker.named("a", wait=float("inf")):
                    print("entered")
            except KeyboardInterrupt:
                locker.close()
                pause()
        """)
        waiter.says("waiting for").send(signal.SIGINT).says("paused")
    assert is_free(locker, "a") and locker.status() == []
    assert "entered" not in waiter.go_on().exits()


@pytest.mark.on(SQLITE)
def test_a_signal_handlers_timeout_ends_a_wait(locker, python):
    script = """
        def time_out(*_):
            raise TimeoutError("the handler's")
        signal.signal(signal.SIGALRM, time_out)
        lock = dblock.connect(url).named("a")
        signal.alarm(1)
        lock.acquire()
    """
    with locker.named("a"):
        assert "the handler's" in python(script).exits(1)


@pytest.mark.parametrize("settings", ["", "strategy='table', heartbeat=True"])
@pytest.mark.on(*EACH_KIND)
def test_holding_the_gil_costs_no_lock(locker, python, settings):
    holder = python(f"""
        import ctypes
        with dblock.connect(url, heartbeat_timeout=3, {settings}).named("a"):
            ctypes.PyDLL(None).sleep(4)
            pause()
    """)
    holder.says("paused")
    assert not is_free(locker, "a")
    holder.go_on().exits()


@pytest.mark.parametrize("leave", ["pass", "sys.exit()", "held.release()"])
def test_a_forked_child_frees_nothing_and_takes_its_own(locker, python, leave):
    parent = python(f"""
        import gc
        locker = dblock.connect(url)
        with locker.named("a") as held:
            locker.status()
            child = os.fork()
            if child:
                assert os.waitpid(child, 0)[1] == 0
                locker.status()
                pause()
            else:
                try:
                    held.check()
                except dblock.Lost as lost:
                    print(lost)
                assert locker.named("a").try_acquire() is None
                with locker.named("b"):
                    print("has its own")
                locker.close()
                {leave}
        del locker, held
        gc.collect()
    """)
    parent.says("stays with the parent").says("has its own").says("paused")
    assert not is_free(locker, "a")
    parent.go_on().exits()


def test_a_forked_child_does_not_prolong_a_killed_parents_lock(locker, python):
    parent = python("""
        dblock.connect(url, heartbeat_timeout="1h").named("a").acquire()
        pause("child" if os.fork() == 0 else "parent")
    """)
    parent.says("child").says("parent").kill()
    locker.named("a", wait=30).acquire().release()


@pytest.mark.on(*EACH_KIND)
def test_forks_amid_other_threads_calls_harm_nobody(db, locker, python):
    db.with_ledger()
    parent = python("""
        locker = dblock.connect(url, heartbeat_timeout="1h")
        def churn(name):
            while True:
                with locker.named(name).recorded():
                    pass
                locker.close()
        for name in "ab":
            threading.Thread(target=churn, args=[name], daemon=True).start()
        for number in range(20):
            done, is_done = os.pipe()
            if os.fork() == 0:
                with locker.named("own").recorded():
                    os.write(is_done, b"y")
                time.sleep(600)
            os.close(is_done)
            assert os.read(done, 1) == b"y"
        pause()
    """)
    assert "Traceback" not in parent.says("paused").output
    parent.kill()
    locker.all(["a", "b"], wait=30).acquire().release()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.on(POSTGRES, SQLITE)
def test_multiprocessing(python, method):
    python(f"""
        import multiprocessing, pathlib
        locker, counter = dblock.connect(url), pathlib.Path("counter")

        @locker.named("counter")
        def count(_):
            number = int(counter.read_text())
            time.sleep(0.005)
            counter.write_text(str(number + 1))

        def refused():
            locker.named("outer", wait=0).acquire()

        if __name__ == "__main__":
            counter.write_text("0")
            with locker.named("outer"), multiprocessing.get_context("{method}").Pool(3) as pool:
                pool.map(count, range(30), 1)
                try:
                    pool.apply(refused)
                except dblock.Busy:
                    print("busy")
            assert counter.read_text() == "30"
    """).says("busy").exits()


@pytest.mark.parametrize(
    "holder",
    [
        "lock.acquire()",
        "threading.Thread(target=lock(work), daemon=True).start(); is_in.wait()",
    ],
)
@pytest.mark.on(*EACH_KIND)
def test_the_exit_gives_a_lock_back_once_no_python_code_runs(locker, python, holder):
    # Nothing but a release frees this kind of lock.
    program = python(f"""
        import atexit
        atexit.register(pause)
        lock, is_in = dblock.connect(url, strategy="table").named("a").recorded(), threading.Event()
        def work():
            is_in.set()
            while True:
                time.sleep(0.001)
        {holder}
    """)
    program.says("paused")
    assert not is_free(locker, "a")
    assert program.go_on().exits() == "paused\n"
    assert locker.status() == [] and [run.outcome for run in locker.history()] == ["failed"]


@pytest.mark.on(*DIRECT)
def test_the_exit_is_quiet_while_a_thread_waits(db, locker, python):
    with locker.named("a"):
        program = python("""
            threading.Thread(target=dblock.connect(url).named("a").acquire, daemon=True).start()
            pause()
        """)
        program.says("paused")
        until(lambda: len(db.sessions()) > 1)
        assert program.go_on().exits() == "paused\n"


def test_the_import_brings_nothing_slow(start):
    script = "import sys, dblock; print(*sys.modules)"
    loaded = start(sys.executable, "-c", script).exits().split()
    assert "dblock._native" in loaded
    assert not {"asyncio", "logging", "inspect", "ssl", "sqlalchemy", "django"} & set(loaded)
