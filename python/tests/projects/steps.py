"""The one migration of both projects is the Python code in `STEPS`."""

import logging
import os
import sys

logging.basicConfig(level=os.environ.get("LOG", "WARNING"))


def pause():
    print("paused", flush=True)
    sys.stdin.readline()


def run(execute, **names):
    def sql(statement):
        result = execute(statement)
        print("sent:", statement, flush=True)
        return result

    print("migrating", flush=True)
    exec(os.environ["STEPS"], {"sql": sql, "pause": pause, **names})  # noqa: S102
