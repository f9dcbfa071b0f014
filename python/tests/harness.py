"""Databases, child processes and waits."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import textwrap
import threading
import time

import sqlalchemy as sa

import dblock

POSTGRES, POOLER, MYSQL, MARIADB, SQLITE = ALL = (
    "postgres18",
    "pgbouncer-transaction",
    "mysql9",
    "mariadb",
    "sqlite",
)
DIRECT = (POSTGRES, MYSQL, MARIADB)
EACH_KIND = (POSTGRES, MYSQL, SQLITE)
PATIENCE = 60

PRELUDE = """
import asyncio, logging, os, signal, sys, threading, time
import dblock
def pause(word="paused"):
    print(word, flush=True)
    sys.stdin.readline()
"""


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.02)
    return found


def is_free(locker, name):
    held = locker.named(name).try_acquire()
    if held:
        held.release()
    return held is not None


class Database:
    def __init__(self, server, owners_url, admin_url, folder, name=None):
        self.server, self.folder = server, folder
        self._siblings = (server, owners_url, admin_url, folder)
        self.name = name or f"py{secrets.token_hex(6)}"
        self.is_postgres = server in (POSTGRES, POOLER)
        if server == SQLITE:
            self.path = folder / f"{self.name}.db"
            self.url = f"sqlite:{self.path}"
            self.sa_url = self._admin = sa.make_url(f"sqlite:///{self.path}")
            return
        name, driver = self.name, "postgresql+psycopg" if self.is_postgres else "mysql+pymysql"
        # It has what a URL must escape.
        self.password = f"p@ss/{secrets.token_hex(6)}+ ?#"
        self._admin = sa.make_url(admin_url).set(drivername=driver)
        if self.is_postgres:
            self.sql(f"CREATE USER {name} PASSWORD '{self.password}'")
            self.sql(f"CREATE DATABASE {name} OWNER {name}")
        else:
            self.sql(f"CREATE USER {name} IDENTIFIED BY '{self.password}'")
            self.sql(f"CREATE DATABASE {name}")
            self.sql(f"GRANT ALL ON {name}.* TO {name}")
        self._admin = self._admin.set(database=name)
        self.sa_url = sa.make_url(owners_url).set(driver, name, self.password, database=name)
        self.url = self.sa_url.render_as_string(False).replace(" ", "%20").replace("+%", "%2B%")

    def sibling(self):
        return Database(*self._siblings)

    def connect(self, **settings):
        return dblock.connect(self.url, **settings)

    def sql(self, statement, url=None):
        """As the administrator, past any pooler."""
        engine = sa.create_engine(url or self._admin, poolclass=sa.NullPool)
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            result = connection.execute(sa.text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None

    def with_ledger(self):
        """dblock's own tables wait for the work's first."""
        self.sql("CREATE TABLE ledger (n INT)", self.sa_url)
        return self

    def ledger(self):
        return [n for (n,) in self.sql("SELECT n FROM ledger ORDER BY n")]

    def sessions(self):
        """The owner's, with the statement that each is running."""
        if self.is_postgres:
            running = "CASE WHEN state = 'active' THEN query END"
            query = f"SELECT pid, {running} FROM pg_stat_activity WHERE usename = '{self.name}'"
        else:
            query = (
                f"SELECT id, info FROM information_schema.processlist WHERE user = '{self.name}'"
            )
        return dict(self.sql(query))

    def take_away(self, name):
        """Ends the lock's session, and nothing else."""
        if self.server == SQLITE:
            os.remove(f"{self.path}.dblock")
            return
        with self.connect() as locker:
            (holder,) = locker.named(name).status()
        end = "SELECT pg_terminate_backend({})" if self.is_postgres else "KILL {}"
        self.sql(end.format(holder.session))

    def script(self, script):
        source = f"{PRELUDE}\nurl = {self.url!r}\n{textwrap.dedent(script)}"
        path = self.folder / f"script{secrets.token_hex(4)}.py"
        path.write_text(source)
        return sys.executable, str(path)


class Child:
    """A program whose output and errors are collected together."""

    def __init__(self, words, folder, variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DBLOCK_")}
        self.process = subprocess.Popen(
            words,
            cwd=folder,
            env={**inherited, "PYTHONUNBUFFERED": "1", **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell's background job ignores it, and so would all that it starts.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
        )
        self.pid, self.output = self.process.pid, ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.output += line

    def says(self, text, times=1):
        until(lambda: self.output.count(text) >= times or not self._reader.is_alive())
        assert self.output.count(text) >= times, self.output
        return self

    def go_on(self):
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        return self

    def send(self, number):
        self.process.send_signal(number)
        return self

    def exits(self, code=0):
        self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        assert self.process.returncode == code, self.output
        return self.output

    def kill(self):
        """Only the process itself: its children live on."""
        self.process.kill()
        self.process.wait()

    def clean_up(self):
        if self._reader.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()
        print(self.output)
