"""The examples of `docs/python.md`, as they stand there."""

import re
from pathlib import Path

import pytest
from harness import POSTGRES, SQLITE
from project import Project

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()


def example(word):
    (code,) = (it for it in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if word in it)
    return code


@pytest.mark.on(POSTGRES)
def test_the_tools(db, locker, start):
    alembic, django = (Project(db, start, style) for style in ("connect", "django"))
    before = (db.folder / "env.py").read_text().split("import dblock")[0]
    before += "engine, target_metadata = sa.create_engine(os.environ['DATABASE_URL']), None\n"
    (db.folder / "env.py").write_text(before + example("dblock.alembic"))
    settings = (db.folder / "settings.py").read_text() + 'INSTALLED_APPS.remove("dblock.django")\n'
    (db.folder / "settings.py").write_text(settings + example("_APPS") + example("DBLOCK"))
    db.with_ledger()
    with locker.named("migrate"):
        runs = [project.run().says("waiting for lock") for project in (alembic, django)]
    assert all("migrating" in run.exits() for run in runs)


@pytest.mark.on(SQLITE)
def test_a_service(db):
    pages = []
    names = {"url": db.url, "reindex": pages.append}
    exec(example("reindex"), names)  # noqa: S102
    assert pages == [0, 1, 2] and [names["send_report"]() for _ in "ab"] == ["sent", None]
