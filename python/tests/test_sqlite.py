"""dblock's copy of SQLite, beside Python's own in the same process."""

import os
import sqlite3
import threading

import pytest
from harness import SQLITE

import dblock

pytestmark = pytest.mark.on(SQLITE)

TRY_TO_WRITE = """
    import sqlite3
    sqlite3.connect(url[7:], timeout=0).execute("BEGIN EXCLUSIVE")
"""


def open_database(db, mode):
    connection = sqlite3.connect(db.path, timeout=60, isolation_level=None, check_same_thread=False)
    connection.execute(f"PRAGMA journal_mode = {mode}")
    connection.execute("CREATE TABLE ledger (n INT)")
    return connection


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_pythons_locks_outlast_dblocks_statements_and_bind_them(db, python, mode):
    connection, locker = open_database(db, mode), db.connect(heartbeat_timeout=1)
    locker.named("a", token=True).recorded().acquire().release()
    connection.execute("BEGIN IMMEDIATE")
    connection.execute("INSERT INTO ledger VALUES (1)")
    assert len(locker.history()) == 1
    with pytest.raises(dblock.Unavailable, match="locked"):
        locker.named("a", token=True, wait=0).acquire()
    assert "database is locked" in python(TRY_TO_WRITE).exits(1)
    connection.execute("COMMIT")
    python(TRY_TO_WRITE).exits()


def test_the_write_ahead_log_is_not_removed_under_python(db, locker):
    connection = open_database(db, "wal")
    locker.named("a", token=True).acquire().release()
    assert os.path.exists(f"{db.path}-wal")
    assert connection.execute("SELECT count(*) FROM dblock_tokens").fetchall() == [(1,)]


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_both_write_at_once(db, locker, mode):
    connection, is_done, written = open_database(db, mode), threading.Event(), []

    def write():
        while not is_done.wait(0.003):
            connection.execute("INSERT INTO ledger VALUES (?)", [len(written)])
            written.append(len(written))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(20):
            locker.named("a", token=True).recorded().acquire().release()
    finally:
        is_done.set()
        writer.join()
    connection.close()
    assert db.sql("PRAGMA integrity_check") == [("ok",)]
    assert db.ledger() == written and len(locker.history()) == 20


def test_a_signal_is_never_noted_in_the_database(db, python):
    # Python's handler writes a byte to a descriptor, on whichever thread gets the signal.
    python("""
        lock = dblock.connect(url).named("a", token=True)
        lock.acquire().release()
        import sqlite3
        blocker = sqlite3.connect(url[7:], isolation_level=None)
        blocker.execute("BEGIN EXCLUSIVE")
        threading.Thread(target=lock.acquire, daemon=True).start()
        while True:
            for thread in os.listdir("/proc/self/task"):
                try:
                    folder = f"/proc/self/task/{thread}"
                    files = [os.readlink(f"{folder}/fd/{n}") for n in (3,)]
                    status = open(f"{folder}/status").read()
                except OSError:
                    continue
                if files == [url[7:]] and "dblock-sqlite" in status:
                    blocked = int(status.split("SigBlk:")[1].split()[0], 16)
                    sys.exit(0 if blocked & 1 << signal.SIGTERM - 1 else "it takes signals")
    """).exits()


def test_a_transaction_that_keeps_the_journal_out_is_rolled_back(db):
    connection, job = open_database(db, "wal"), db.connect(heartbeat_timeout=3).named("a").once("x")
    with pytest.raises(dblock.Unavailable, match="journal"), connection, job:
        connection.execute("BEGIN")
        connection.execute("INSERT INTO ledger VALUES (1)")
    assert db.ledger() == []


# A seccomp filter that answers the system calls in `refused` with EPERM, as a container's does.
IN_A_SANDBOX = """
    import ctypes, platform, sqlite3, struct
    numbers = {"close_range": 436, "unshare": {"x86_64": 272, "aarch64": 97}[platform.machine()]}
    steps = [(0x20, 0, 0, 0)]
    for name in os.environ["REFUSED"].split():
        steps += [(0x15, 0, 1, numbers[name]), (0x06, 0, 0, 0x50001)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in steps))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0
    assert prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0

    connection = sqlite3.connect(url[7:], isolation_level=None)
    connection.execute("PRAGMA journal_mode = wal")
    connection.execute("CREATE TABLE ledger (n INT)")
    dblock.connect(url).named("a", token=True).acquire().release()
    assert os.path.exists(url[7:] + "-wal")
"""


def test_either_system_call_will_do_and_without_both_it_refuses(db, python):
    assert "close_range" in python(IN_A_SANDBOX, REFUSED="close_range unshare").exits(1)
    assert db.sql("SELECT name FROM sqlite_master") == [("ledger",)]
    for refused in ("close_range", "unshare"):
        db.path.unlink()
        python(IN_A_SANDBOX, REFUSED=refused).exits()
