"""The text of a new repo's first Connection, from `--engine` and `--database`."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from reconciler.definitions import json_schema, read_file
from reconciler.engines.registry import has_engine
from reconciler.model.connections import STORE_TYPES
from reconciler.model.diagnostics import CannotRun
from reconciler.scaffold.filling import fill, scalar
from reconciler.sql.dialects import EMBEDDED_DIALECT, dialect_named
from reconciler.sql.dialects.rules import rules_of

CONNECTION_FILE = "definitions/warehouse.yaml"
DEFAULT_PROD_FILE = f"data/prod.{EMBEDDED_DIALECT}"
_URL_FIX = "write it like postgres://etl@db.example.com:5432/warehouse; the password comes from DATABASE_PASSWORD"


class DatabaseChoice(NamedTuple):
    engine: str | None = None
    location: str | None = None  # of prod: a server's URL, or a DuckDB file


def engine_named(name: str) -> str:
    """Return the `type` of a Connection to the database of that name."""
    engine = dialect_named(name)
    known = [each for each in json_schema("Connection")["properties"]["type"]["enum"] if each not in STORE_TYPES]
    if engine not in known:  # not echoed: a misplaced URL may hold a password
        raise CannotRun("that engine is not a type of database", f"choose one of {', '.join(known)}")
    return engine


def connection_text(database: DatabaseChoice, note: Callable[[str], None], *, applies_in_ci: bool) -> str:
    location = database.location
    scheme = location.partition("://")[0] if location and "://" in location else None
    engine = engine_named(database.engine or scheme or EMBEDDED_DIALECT)
    if engine == EMBEDDED_DIALECT:
        settings = _file_settings(location, is_named=bool(database.engine))
        if applies_in_ci and not (location or "").startswith(("/", "~")):
            note(
                "In CI, apply refuses a DuckDB file inside the checkout. Give prod an absolute path and apply a runner "
                f"on its host, or name a database server in {CONNECTION_FILE}."
            )
    else:
        settings = _server_settings(engine, location)
        if has_engine(engine):
            secret = "DATABASE_PASSWORD" if location else "DATABASE_URL"
            note(f"apply needs the variable {secret}, and reconcile installed with its `drivers` extra.")
        else:
            note(f"No engine for {engine} is installed, so its definitions can be checked and planned, not published.")
    text = fill("warehouse.yaml", type=engine, settings=settings)
    parsed = read_file(CONNECTION_FILE, lambda _: text.encode())
    if problems := [*parsed.problems, *(problem for obj in parsed.objects for problem in obj.problems)]:
        raise CannotRun(f"--database gives a faulty Connection: {problems[0].message}", _URL_FIX)
    return text


def _file_settings(path: str | None, *, is_named: bool) -> str:
    if path and ("://" in path or not (is_named or path.endswith((f".{EMBEDDED_DIALECT}", ".ddb", ".db")))):
        raise CannotRun(
            "--database is neither a server's URL nor a DuckDB file",
            "write it like postgres://etl@db.example.com/warehouse, or like /srv/warehouse/prod.duckdb",
        )
    return (
        "# Relative to reconcile.yaml. To apply in CI, give prod an absolute path that outlives the job.\n"
        f"prod: {{path: {scalar(path or DEFAULT_PROD_FILE)}}}\n"
        f"dev: {{path: data/dev.{EMBEDDED_DIALECT}}}"
    )


def _server_settings(engine: str, url: str | None) -> str:
    dev = "dev: {url: {env: DEV_DATABASE_URL}}"
    if not url:
        # MySQL's default schema is the database, which a plan cannot read from a secret.
        schema = "# default_schema: DATABASE  # set it to write table names without their database\n"
        return f"{schema if rules_of(engine).schema_is_database else ''}prod: {{url: {{env: DATABASE_URL}}}}\n{dev}"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise CannotRun("--database is not a URL that can be read", _URL_FIX) from None
    if parts.password is not None or "@" in parts.path + parts.query + parts.fragment:
        raise CannotRun("--database holds a password, which must not be committed", _URL_FIX)
    if dialect_named(parts.scheme) != engine or not (parts.hostname and parts.path.strip("/")):
        raise CannotRun(f"--database is not a {engine}:// URL with a host and a database", _URL_FIX)
    given = {"host": parts.hostname, "port": port, "database": parts.path.strip("/"), "user": parts.username}
    pairs = [*given.items(), *(pair.partition("=")[::2] for pair in parts.query.split("&") if pair)]
    settings = [f"{scalar(key)}: {_value(key, str(value))}" for key, value in pairs if value]
    return f"prod: {{{', '.join(settings)}, password: {{env: DATABASE_PASSWORD}}}}\n{dev}"


def _value(key: str, text: str) -> str:
    return text if key in ("port", "connect_timeout") and text.isdecimal() else scalar(unquote(text))
