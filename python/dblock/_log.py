"""Passes the library's log on to the logger `dblock`."""

import atexit
import contextlib
import os

from . import _native


def pass_on() -> None:
    for level, message in _native.take_log():
        # Late, since `import logging` is slow, and Alembic's `fileConfig` disables older loggers.
        import logging

        logging.getLogger("dblock").log(level, "%s", message)


def start() -> None:
    """Starts this process's thread for what is logged between two calls, unless it has one."""
    descriptor = _native.open_log()
    if descriptor is None:
        return
    import socket
    import threading

    reader, pid = socket.socket(fileno=descriptor), os.getpid()
    reader.settimeout(None)

    def serve() -> None:
        with contextlib.suppress(OSError):
            # A greenlet outlives a fork.
            while reader.recv(4096) and os.getpid() == pid:
                pass_on()

    def stop() -> None:
        # A thread that is still writing when the interpreter stops can make it abort.
        if os.getpid() == pid:
            reader.shutdown(socket.SHUT_RD)
            thread.join(1)
            pass_on()
        reader.close()

    thread = threading.Thread(target=serve, name="dblock-logging", daemon=True)
    # An interpreter that is exiting starts no thread.
    with contextlib.suppress(RuntimeError):
        thread.start()
        atexit.register(stop)
