"""Each test gets a new database, on servers that `cli/tests/python.rs` has started."""

import json
import os

import pytest
from harness import ALL, MARIADB, MYSQL, POOLER, POSTGRES, Child, Database

SERVERS = json.loads(os.environ["DBLOCK_TEST_PYTHON_SERVERS"])


def pytest_generate_tests(metafunc):
    if "db" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("on")
        metafunc.parametrize("db", marker.args if marker else ALL, indirect=True)


@pytest.fixture
def db(request, tmp_path):
    if request.param not in SERVERS:
        pytest.skip(f"{request.param} is not among this run's servers")
    return Database(request.param, *SERVERS[request.param], tmp_path)


@pytest.fixture
def twin(db):
    """A database of the same name, on another server."""
    server = {POSTGRES: POOLER, MYSQL: MARIADB}[db.server]
    if server not in SERVERS:
        pytest.skip(f"{server} is not among this run's servers")
    return Database(server, *SERVERS[server], db.folder, db.name)


@pytest.fixture
def locker(db):
    with db.connect() as locker:
        yield locker


@pytest.fixture
def start(tmp_path):
    """Starts a program in the test's folder. Its whole process group is killed in the end."""
    children = []

    def start(*words, **variables):
        children.append(Child(words, tmp_path, variables))
        return children[-1]

    yield start
    for child in children:
        child.clean_up()


@pytest.fixture
def python(start, db):
    """Starts a script that has `dblock`, `url` and `pause`."""
    return lambda script, **variables: start(*db.script(script), **variables)
