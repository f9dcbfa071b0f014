"""Turns the arguments of a Python driver's `connect` into a URL, which the native module reads."""

import math
import os
import ssl
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, urlencode

from ._keywords import Settings

# More would not fit in a URL, and are usually the system's.
_MOST_AUTHORITIES = 4


class Login(NamedTuple):
    url: str
    password: str | Callable[[], str] | None = None

    def with_settings(self, settings: Settings) -> tuple[str, Settings]:
        """A password among the settings beats the driver's."""
        if not self.password or settings.get("password") or settings.get("password_file"):
            return self.url, settings
        return self.url, {**settings, "password": self.password}


def of_sqlite(path: str) -> Login:
    """For what `sqlite3.connect` is given."""
    if path == ":memory:" or path.startswith("file:"):
        return Login(f"sqlite:{path}")
    # Only four slashes start a path that is absolute to every reader.
    return Login("sqlite:///" + quote(os.fsencode(os.path.abspath(path))))


def of_arguments(scheme: str, arguments: Mapping[str, object]) -> Login:
    """For PostgreSQL and MySQL. What is no text or number only tunes the driver, but for TLS."""
    given = {name: value for name, value in arguments.items() if value is not None and value != ""}
    password = given.pop("password", None) or given.pop("passwd", None)
    pairs: list[tuple[str, object]] = []
    for name, value in given.items():
        if name in ("ssl", "ssl_context") and not isinstance(value, str):
            pairs.extend(_tls(scheme, value))
        elif name == "server_settings" and isinstance(value, Mapping):
            pairs.extend(pair for pair in value.items() if pair[0] == "search_path")
        elif name == "direct_tls":
            pairs.append(("sslnegotiation", "direct" if value else "postgres"))
        elif name == "connect_timeout" and isinstance(value, float):
            pairs.append((name, math.ceil(value)))
        elif name in ("host", "port") and isinstance(value, list | tuple):
            pairs.append((name, ",".join(map(str, value))))
        elif isinstance(value, str | int | float | os.PathLike):
            pairs.append((name, value))
    url = f"{scheme}://?{urlencode(pairs, quote_via=quote)}"
    if isinstance(password, bytes):
        password = password.decode()
    return Login(url, password if password is None or callable(password) else str(password))


def _tls(scheme: str, value: object) -> Iterator[tuple[str, object]]:
    if value is True and scheme.endswith("asyncpg"):
        value = ssl.create_default_context()
    if isinstance(value, Mapping):
        yield "ssl", bool(value)
        for name, it in value.items():
            if name == "verify_mode" and it is not None:
                yield (
                    "ssl_verify_cert",
                    it != 0 and str(it).lower() not in ("none", "0", "false", "no"),
                )
            elif it is not None:
                yield f"ssl_{name}", it
    elif not isinstance(value, ssl.SSLContext):
        yield "ssl", bool(value)
    elif value.verify_mode == ssl.CERT_NONE:
        yield "sslmode", "require"
    else:
        is_postgres, authorities = scheme.startswith("postgres"), value.get_ca_certs(True)
        is_private = 0 < len(authorities) <= _MOST_AUTHORITIES
        yield "sslmode", "verify-full" if value.check_hostname or not is_private else "verify-ca"
        if is_private:
            yield "sslrootcert", "".join(map(ssl.DER_cert_to_PEM_cert, authorities))
        elif is_postgres:
            yield "sslrootcert", "system"
