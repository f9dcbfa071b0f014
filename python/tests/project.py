"""Runs the Alembic or Django project of `projects/`."""

import json
import os
import shutil
from pathlib import Path

from harness import SQLITE

INSERT = "sql('INSERT INTO ledger VALUES (1)')"


class Project:
    """`style` is `django`, or how `env.py` connects: `connect`, `begin` or `asyncio`."""

    def __init__(self, db, start, style):
        shutil.copytree(Path(__file__).parent / "projects", db.folder, dirs_exist_ok=True)
        self.db, self.start, self.style = db, start, style
        self.migrate = (
            ["django-admin", "migrate"] if style == "django" else ["alembic", "upgrade", "head"]
        )

    def run(self, *words, steps=INSERT, settings=None, **variables):
        db = self.db
        variables = {
            "STYLE": self.style,
            "STEPS": steps,
            "SETTINGS": json.dumps(settings or {}),
            "DATABASE_URL": db.sa_url.render_as_string(False),
            "DATABASE": json.dumps(self.django_settings()),
            "DJANGO_SETTINGS_MODULE": "settings",
            "PYTHONPATH": os.pathsep.join([".", os.environ.get("PYTHONPATH", ".")]),
            **variables,
        }
        return self.start(*(words or self.migrate), **variables)

    def django_settings(self):
        url = self.db.sa_url
        if self.db.server == SQLITE:
            return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
        return {
            "ENGINE": f"django.db.backends.{url.get_backend_name()}",
            "NAME": url.database,
            "USER": url.username,
            "PASSWORD": url.password,
            "HOST": url.host,
            "PORT": url.port,
        }
