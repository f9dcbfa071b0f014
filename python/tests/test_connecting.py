"""What `connect` takes, and what it says of bad input."""

import ssl
from urllib.parse import parse_qsl, urlsplit

import pytest
import sqlalchemy as sa
from harness import MARIADB, MYSQL, POSTGRES, SQLITE, is_free
from sqlalchemy.ext.asyncio import create_async_engine

import dblock
from dblock._login import of_arguments


def meets(source, locker, **settings):
    with dblock.connect(source, **settings) as other, other.named("a"):
        return not is_free(locker, "a")


def test_a_url_or_an_engine_leads_to_the_same_lock(db, locker):
    assert meets(db.sa_url, locker) and meets(sa.create_engine(db.sa_url), locker)


@pytest.mark.on(POSTGRES)
def test_other_drivers_engines(db, locker):
    assert meets(sa.create_engine(db.sa_url.set("postgresql+psycopg2")), locker)
    tuning = {"server_settings": {"jit": "off"}, "statement_cache_size": 0, "timeout": 5}
    assert meets(
        create_async_engine(db.sa_url.set("postgresql+asyncpg"), connect_args=tuning), locker
    )


@pytest.mark.on(SQLITE)
def test_a_relative_file_is_counted_as_sqlalchemy_counts_it(db, locker, monkeypatch):
    monkeypatch.chdir(db.folder)
    engine = sa.create_engine(f"sqlite:///{db.path.name}")
    assert meets(engine.url, locker)
    assert meets(sa.create_engine(f"sqlite:///file:{db.path.name}?uri=true&mode=rwc"), locker)
    monkeypatch.chdir("/")
    assert meets(engine, locker)
    with pytest.raises(dblock.ConfigError, match="in-memory"):
        dblock.connect(sa.create_engine("sqlite://"))


@pytest.mark.on(POSTGRES, MYSQL)
def test_connect_args_count(db, locker):
    url = db.sa_url
    bare = sa.URL.create(url.drivername, url.username, host=url.host, database=url.database)
    arguments = {"password": db.password, "port": url.port}
    assert meets(sa.create_engine(bare, connect_args=arguments), locker)


@pytest.mark.on(POSTGRES, MYSQL, MARIADB)
def test_an_engine_that_verifies_its_server_is_not_downgraded(db):
    if db.is_postgres:
        engines = [
            sa.create_engine(db.sa_url, connect_args={"sslmode": "require"}),
            create_async_engine(db.sa_url.set("postgresql+asyncpg"), connect_args={"ssl": True}),
        ]
    else:
        engines = [sa.create_engine(db.sa_url, connect_args={"ssl": ssl.create_default_context()})]
    for engine in engines:
        with pytest.raises(dblock.Error, match="TLS|certificate"):
            dblock.connect(engine)


def test_a_private_authority_is_passed_on():
    pem = ssl.DER_cert_to_PEM_cert(ssl.create_default_context().get_ca_certs(True)[0])
    login = of_arguments("postgresql+asyncpg", {"ssl": ssl.create_default_context(cadata=pem)})
    assert dict(parse_qsl(urlsplit(login.url).query)) == {
        "sslmode": "verify-full",
        "sslrootcert": pem,
    }
    dblock.Locker(login.url)


@pytest.mark.on(POSTGRES, MYSQL)
def test_a_password_can_be_asked_for_at_each_login(db, locker):
    asked = []

    def password():
        asked.append(1)
        return db.password

    bare = db.sa_url._replace(password=None)
    assert meets(bare, locker, password=password) and asked
    engine = sa.create_engine(bare)
    sa.event.listen(engine, "do_connect", lambda d, r, a, given: given.update(password=password()))
    other = dblock.Locker(engine)
    asked.clear()
    assert is_free(other, "a") and asked

    with pytest.raises(dblock.ConfigError, match="raised KeyError") as caught:
        dblock.connect(bare, password=lambda: {}["SECRET"])
    assert "SECRET" not in str(caught.value)


@pytest.mark.on(POSTGRES, MYSQL)
def test_a_wrong_password_or_port_shows_at_once(db):
    with pytest.raises(dblock.PermissionDenied) as caught:
        dblock.connect(db.sa_url.set(password="SECRET"))
    assert "SECRET" not in str(caught.value)
    nowhere = db.sa_url._replace(host=None, port=None).update_query_dict({"host": str(db.folder)})
    with pytest.raises(dblock.Unavailable):
        dblock.connect(nowhere)
    dblock.Locker(nowhere)


def test_an_engine_whose_way_cannot_be_seen_is_refused():
    with pytest.raises(dblock.ConfigError, match="creator"):
        dblock.Locker(sa.create_engine("postgresql+psycopg://", creator=lambda: None))


@pytest.mark.parametrize(
    ("url", "settings", "cause"),
    [
        (None, {}, "NoneType"),
        ("SECRET", {}, "bad url"),
        ("sqlite:a.db", {"heartbeat_timout": 1}, "`heartbeat_timout`.*`heartbeat_timeout`"),
        ("sqlite:a.db", {"heartbeat_timeout": 0.5}, "bad heartbeat_timeout"),
        ("sqlite:a.db", {"wait": -1}, "bad wait"),
        ("sqlite:a.db", {"wait": float("nan")}, "bad wait"),
        ("sqlite:a.db", {"wait": "soon"}, "bad wait"),
        ("sqlite:a.db", {"password": b"SECRET"}, "bad password"),
    ],
)
def test_bad_settings_are_named(url, settings, cause):
    with pytest.raises(dblock.ConfigError, match=cause) as caught:
        dblock.Locker(url, **settings)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "options"),
    [("", {}), ("a", {"slots": -1}), ("a", {"shared": "no"}), ("a", {"once": "x"})],
)
def test_bad_options_are_refused_before_any_work(name, options):
    with pytest.raises(dblock.ConfigError):
        dblock.Locker("sqlite:a.db").named(name, **options)


@pytest.mark.on(MYSQL)
def test_what_a_server_lacks_is_unsupported(locker):
    with pytest.raises(dblock.Unsupported):
        locker.named("a", shared=True).acquire()


@pytest.mark.parametrize(
    ("scheme", "arguments"),
    [
        ("mysql+pymysql", {"connect_timeout": 2.5, "ssl": {"verify_mode": ssl.CERT_REQUIRED}}),
        ("mysql+mysqldb", {"host": "", "charset": "utf8mb4", "conv": {}, "client_flag": 2}),
        ("postgresql+asyncpg", {"direct_tls": False, "host": ["a", "b"], "port": [1, 2]}),
    ],
)
def test_drivers_arguments_make_a_url_that_can_be_read(scheme, arguments):
    url = of_arguments(scheme, {**arguments, "user": "app", "password": "SECRET"}).url
    assert "SECRET" not in url and dblock.Locker(url)
