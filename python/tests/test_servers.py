"""gunicorn and Celery, which fork after the application has taken a lock."""

import http.client
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import EACH_KIND, PATIENCE, POSTGRES, is_free, until

WORK = """
import os, pathlib, time
import dblock

locker, counter = dblock.connect({url!r}, heartbeat_timeout="1h"), pathlib.Path("counter")

@locker.named("counter", wait=50)
def count():
    number = int(counter.read_text() or 0)
    time.sleep(0.01)
    counter.write_text(str(number + 1))
    return os.getpid()
"""

WEB = """
from work import count, locker
locker.named("leader").acquire()

def application(environment, start_response):
    pid = count()
    start_response("200 OK", [])
    return [b"%d" % pid]
"""

TASKS = """
from celery import Celery, signals
from work import count, locker

folders = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.05}
app = Celery(broker="filesystem://", broker_transport_options=folders)
signals.worker_init.connect(lambda **_: locker.named("leader").acquire(), weak=False)

@app.task
def task():
    count()
"""


@pytest.fixture
def counter(db):
    (db.folder / "work.py").write_text(WORK.format(url=db.url))
    (db.folder / "counter").touch()
    return db.folder / "counter"


def get(path):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(PATIENCE)
    connection.sock.connect(path)
    connection.request("GET", "/")
    return int(connection.getresponse().read())


@pytest.mark.parametrize("kind", ["sync", "gevent"])
@pytest.mark.on(*EACH_KIND)
def test_gunicorn_with_preload(db, locker, start, counter, kind, monkeypatch):
    monkeypatch.chdir(db.folder)
    (db.folder / "web.py").write_text(WEB)
    options = ["--preload", "--workers=2", f"--worker-class={kind}", "--no-control-socket"]
    master = start("gunicorn", *options, "--bind=unix:web.sock", "web").says("Booting worker", 2)
    with ThreadPoolExecutor(6) as pool:
        workers = set(pool.map(get, ["web.sock"] * 24))
    assert counter.read_text() == "24" and master.pid not in workers

    os.kill(workers.pop(), signal.SIGTERM)
    master.says("Booting worker", 3)
    assert not is_free(locker, "leader")
    survivor = get("web.sock")
    os.kill(survivor, signal.SIGSTOP)
    master.kill()
    locker.named("leader", wait=30).acquire().release()


@pytest.mark.on(POSTGRES)
def test_celerys_prefork(db, locker, start, counter):
    (db.folder / "tasks.py").write_text(TASKS)
    (db.folder / "queue").mkdir()
    start(sys.executable, "-c", "import tasks; [tasks.task.delay() for _ in range(12)]").exits()
    options = ["--pool=prefork", "--concurrency=2", "--max-tasks-per-child=4", "--without-mingle"]
    worker = start("celery", "--app=tasks", "worker", *options, C_FORCE_ROOT="1")
    until(lambda: counter.read_text() == "12")
    assert not is_free(locker, "leader")
    worker.kill()
    locker.named("leader", wait=30).acquire().release()
