"""How a SQLAlchemy engine or URL logs in."""

import inspect
from typing import Any

from ._errors import ConfigError
from ._login import Login, of_arguments, of_sqlite

_OWN_URL = "give dblock the database's URL"


def login_of(source: Any, **replaced: object) -> Login:
    """`replaced` has driver arguments that beat the engine's."""
    if not type(source).__module__.startswith("sqlalchemy") and not hasattr(source, "dialect"):
        kind = type(source).__name__
        raise ConfigError(f"bad url: it is a {kind}, and not a text or a SQLAlchemy Engine or URL")
    engine = getattr(source, "sync_engine", None) or getattr(source, "engine", None)
    url = engine.url if engine else source
    backend = url.get_backend_name()
    positional, arguments = _arguments_of(engine) if engine else ([], {})
    if backend == "sqlite" and "cipher" not in url.drivername:
        return of_sqlite(positional[0] if positional else url.database or ":memory:")
    if not engine or backend not in ("postgresql", "mysql", "mariadb"):
        return Login(url.render_as_string(hide_password=False))
    if any(positional):
        raise ConfigError("bad url: the engine logs in with a connection string", _OWN_URL)
    login = of_arguments(f"{backend}+{engine.driver}", {**arguments, **replaced})
    if login.password and engine.dialect.dispatch.do_connect:
        # Such a listener usually fetches a token that expires.
        return login._replace(password=lambda: str(_arguments_of(engine)[1]["password"]))
    return login


def _arguments_of(engine: Any) -> tuple[list[Any], dict[str, Any]]:
    """What the engine passes to its driver. Its URL lacks `connect_args`, which may ask for TLS."""
    creator = engine.pool._creator
    is_usual = getattr(creator, "__module__", None) == "sqlalchemy.engine.create"
    kept = inspect.getclosurevars(creator).nonlocals if is_usual else {}
    if "cparams" not in kept:
        raise ConfigError("bad url: the engine has its own creator or pool", _OWN_URL)
    positional = list(kept.get("cargs_tup", kept.get("cargs", ())))
    arguments = dict(kept["cparams"])
    for listener in engine.dialect.dispatch.do_connect:
        if (connection := listener(engine.dialect, None, positional, arguments)) is not None:
            connection.close()
            raise ConfigError("bad url: a listener of the engine makes its connections", _OWN_URL)
    if "async_creator_fn" in arguments:
        raise ConfigError("bad url: the engine has its own creator", _OWN_URL)
    return positional, arguments
