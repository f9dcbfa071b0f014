"""The Python package beside its peers. Usage: python.py URL URL-THROUGH-THE-RELAY"""

import contextlib
import functools
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from statistics import median

import django
import psycopg
import sqlalchemy
from django.conf import settings
from django.db import connections
from sqlalchemy_dlock.factory import create_sadlock

import dblock

Lock = Callable[[], contextlib.AbstractContextManager[object]]

ROUNDS, WARM_UP, HANDOVERS, IMPORTS = 20, 5, 21, 21


def by_hand(url: str) -> Lock:
    connection = psycopg.connect(url, autocommit=True)

    @contextlib.contextmanager
    def lock() -> Iterator[None]:
        connection.execute("SELECT pg_advisory_lock(1)")
        try:
            yield
        finally:
            connection.execute("SELECT pg_advisory_unlock(1)")

    return lock


def django_pglock(url: str) -> Lock:
    if not settings.configured:
        databases = {"default": {}, **{it: django_database(it) for it in sys.argv[1:]}}
        settings.configure(DATABASES=databases, INSTALLED_APPS=["pgactivity", "pglock"])
        django.setup()
    import pglock

    connections[url].ensure_connection()
    return functools.partial(pglock.advisory, "pglock", using=url)


def django_database(text: str) -> dict[str, object]:
    url = sqlalchemy.make_url(text)
    account = {"USER": url.username, "PASSWORD": url.password, "NAME": url.database}
    return {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": url.host,
        "PORT": url.port,
        **account,
    }


def sqlalchemy_dlock(url: str) -> Lock:
    engine = sqlalchemy.create_engine(sqlalchemy.make_url(url).set("postgresql+psycopg"))
    connection = engine.connect().execution_options(isolation_level="AUTOCOMMIT")
    return functools.partial(create_sadlock, connection, "dlock")


def of_dblock(url: str, no_report: bool) -> Lock:
    return functools.partial(dblock.connect(url, no_report=no_report).named, "python")


CONTESTANTS: dict[str, Callable[[str], Lock]] = {
    "psycopg, by hand": by_hand,
    "django-pglock": django_pglock,
    "sqlalchemy-dlock": sqlalchemy_dlock,
    "dblock, no report": functools.partial(of_dblock, no_report=True),
    "dblock": functools.partial(of_dblock, no_report=False),
}


def cycles(url: str, count: int) -> list[float]:
    """The contestants take turns, so that a change in the machine's speed meets them all."""
    locks = [make(url) for make in CONTESTANTS.values()]
    samples: list[list[float]] = [[] for _ in locks]
    for _ in range(ROUNDS):
        for lock, times in zip(locks, samples):
            for cycle in range(WARM_UP + count):
                started = time.perf_counter()
                with lock():
                    pass
                if cycle >= WARM_UP:
                    times.append(time.perf_counter() - started)
    return [1000 * median(times) for times in samples]


def wait_in_turn(name: str, url: str, holder: Connection) -> None:
    lock = CONTESTANTS[name](url)
    while holder.recv():
        with lock():
            granted = time.monotonic()
        holder.send(granted)


def handover(name: str, url: str) -> float:
    lock, watcher = CONTESTANTS[name](url), psycopg.connect(url, autocommit=True)
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=wait_in_turn, args=(name, url, theirs), daemon=True).start()
    times = []
    for _ in range(HANDOVERS):
        with lock():
            ours.send(True)
            while not watcher.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone():
                time.sleep(0.02)
            released = time.monotonic()
        times.append(ours.recv() - released)
    ours.send(False)
    return 1000 * float(median(times))


def import_time(module: str) -> float:
    script = f"import time; t = time.monotonic(); import {module}; print(time.monotonic() - t)"
    runs = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(IMPORTS))
    return 1000 * median(map(float, runs))


def main(url: str, far_url: str) -> None:
    near, far = cycles(url, 150), cycles(far_url, 20)
    print("\n| Python | Loopback | Ratio | 1 ms away | Ratio | Next holder |\n" + "|---" * 6 + "|")
    for name, here, away in zip(CONTESTANTS, near, far):
        times = f"{here:.2f} ms | {here / near[0]:.1f} | {away:.2f} ms | {away / far[0]:.2f}"
        print(f"| {name} | {times} | {handover(name, url):.1f} ms |")
    for module in ("dblock", "psycopg"):
        print(f"import {module}: {import_time(module):.1f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
