"""A connection to MySQL or MariaDB."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE

from reconciler.connections import ConnectionSettings, bad_url, unreachable
from reconciler.engines.base.database import LockTimeout, database_error
from reconciler.model.operations import WorkFailed
from reconciler.model.results import RowSample
from reconciler.sql.names import quote_text

KEYS = ("url", "host", "port", "database", "user", "password", "ssl_ca", "connect_timeout", "default_schema")

# Under these, quotes and backslashes would not mean what the reconciler wrote.
_UNWANTED_MODES = {"", "NO_BACKSLASH_ESCAPES", "ANSI_QUOTES", "ANSI", "ORACLE", "MSSQL", "POSTGRESQL", "DB2", "MAXDB"}
_ZERO_DATE_MODES = {"NO_ZERO_DATE", "NO_ZERO_IN_DATE", "TRADITIONAL"}
_KEY_SETTINGS = "'sql_require_primary_key', 'sql_generate_invisible_primary_key', 'innodb_force_primary_key'"
_SYNTAX_ERROR = (1064,)
_ACCESS_DENIED = (1044, 1142, 1143)
_LOCK_WAIT_TIMEOUT = 1205
_NUMBERS = {*pymysql.NUMBER, FIELD_TYPE.NEWDECIMAL}
_TYPE_NAMES = dict.fromkeys(_NUMBERS, "decimal") | {
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.TIMESTAMP: "datetime",
    FIELD_TYPE.TIME: "time",
    FIELD_TYPE.JSON: "json",
}
_SERVER_GOING_AWAY = (1053, 1927)
_NO_SUCH_GRANT = (1141, 1147)
_SHOW_ROW_IDS = " /*!80030 , show_gipk_in_create_table_and_information_schema = ON */"  # MariaDB skips the comment


class Session:
    def __init__(self, settings: ConnectionSettings, root: Path, for_scripts: bool = False) -> None:
        self._settings = settings
        self._has_run_script = False
        parameters = _parameters(settings)
        self.default_schema = parameters["database"]
        try:
            if "ssl_ca" in settings.values:
                parameters["ssl"] = ssl.create_default_context(cafile=root / settings.values["ssl_ca"])
            flags = CLIENT.MULTI_STATEMENTS if for_scripts else 0
            self.connection = pymysql.connect(autocommit=True, charset="utf8mb4", client_flag=flags, **parameters)
        except (pymysql.Error, OSError, RuntimeError) as error:
            raise unreachable("MySQL", _reason(error), settings) from None
        [(modes, version, self.ignores_case, self.id)] = self.send(
            "SELECT @@sql_mode, version(), @@lower_case_table_names, connection_id()"
        )
        self.is_mariadb = "MariaDB" in version
        self._modes = set(modes.split(",")) - _UNWANTED_MODES | {"STRICT_ALL_TABLES"}
        self.send(f"{_set_modes(self._modes)}, time_zone = '+00:00', sql_quote_show_create = 1{_SHOW_ROW_IDS}")
        self.send("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    @cached_property
    def demands_primary_keys(self) -> bool:
        """Whether the server refuses a table that has no primary key, or adds one to it."""
        return any(value == "ON" for _, value in self.send(f"SHOW VARIABLES WHERE variable_name IN ({_KEY_SETTINGS})"))

    @contextmanager
    def allowing_zero_dates(self) -> Iterator[None]:
        """Allow the date 0000-00-00, which CREATE TABLE ... AS SELECT makes up as a default and then refuses."""
        if self._modes.isdisjoint(_ZERO_DATE_MODES):
            yield
            return
        self.send(_set_modes(self._modes - _ZERO_DATE_MODES))
        try:
            yield
        finally:
            self.clean_up(_set_modes(self._modes))

    def send(self, text: str) -> list[tuple[Any, ...]]:
        """Run one statement. A session for scripts would accept several, so there the statement is prepared."""
        if self._has_run_script:
            self._send(f"PREPARE reconcile_statement FROM {quote_text(text, 'mysql')}")
            text = "EXECUTE reconcile_statement"
        return self._send(text)

    def clean_up(self, statement: str) -> None:
        """Release a lock or restore a setting. If that fails, close the session, which ends its locks and settings.

        Left open, the session would be reused with that setting, or lie idle while others wait for that lock.
        """
        try:
            self.send(statement)
        except WorkFailed:
            self.close()

    def send_script(self, script: str) -> None:
        self._send(script)
        self._has_run_script = True

    def _send(self, text: str) -> list[tuple[Any, ...]]:
        with self.mapping_errors(), self.connection.cursor() as cursor:
            try:
                cursor.execute(text)
            except pymysql.Error as error:
                if error.args[0] in _NO_SUCH_GRANT and text.startswith("REVOKE"):
                    return []
                raise
            return list(cursor.fetchall())

    def first_rows(self, query: str, limit: int) -> RowSample:
        decoders, self.connection.decoders = (
            self.connection.decoders,
            {},
        )  # so that values stay as the server spells them
        try:
            with self.mapping_errors(), self.connection.cursor() as cursor:
                cursor.execute(query)
                columns, rows = cursor.description, cursor.fetchmany(limit)
        finally:
            self.connection.decoders = decoders
        return RowSample(
            tuple(name for name, *_ in columns),
            tuple("number" if type in _NUMBERS else "text" for _, type, *_ in columns),
            tuple(tuple(value.hex() if isinstance(value, bytes) else value for value in row) for row in rows),
        )

    def result_types(self, query: str) -> list[str]:
        """Return a type for each column of a query, as far as the protocol tells them apart."""
        with self.mapping_errors(), self.connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM (\n{query}\n) AS asked LIMIT 0")
            return [_TYPE_NAMES.get(type, "text") for _, type, *_ in cursor.description]

    def syntax_error(self, statement: str) -> str | None:
        return self._error_in_preparing(statement, _SYNTAX_ERROR)

    def is_denied(self, statement: str) -> bool:
        return self._error_in_preparing(statement, _ACCESS_DENIED) is not None

    def _error_in_preparing(self, statement: str, codes: tuple[int, ...]) -> str | None:
        with self.mapping_errors(), self.connection.cursor() as cursor:
            try:
                cursor.execute("PREPARE reconcile_probe FROM %s", [statement])
            except pymysql.Error as error:
                if not self.connection.open:
                    raise
                return _reason(error) if error.args[0] in codes else None
        return None

    def roll_back(self) -> None:
        try:
            self.connection.rollback()
        except pymysql.Error:
            self.close()

    def close(self) -> None:
        with suppress(pymysql.Error):
            self.connection.close()

    @contextmanager
    def mapping_errors(self) -> Iterator[None]:
        """Turn the driver's errors in the block into WorkFailed, with no secret in them."""
        try:
            yield
        except pymysql.Error as error:
            if not self.connection.open or error.args[0] in _SERVER_GOING_AWAY:
                raise unreachable("MySQL", f"the connection was lost: {_reason(error)}", self._settings) from None
            if error.args[0] == _LOCK_WAIT_TIMEOUT:
                raise LockTimeout("database-error", _reason(error)) from None
            raise database_error(self._settings.without_secrets(_reason(error))) from None


def _set_modes(modes: set[str]) -> str:
    return f"SET sql_mode = '{','.join(sorted(modes))}'"


def _parameters(settings: ConnectionSettings) -> dict[str, Any]:
    try:
        url = urlsplit(settings.values.get("url", "mysql://"))
        parts = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
    except ValueError:
        raise bad_url() from None
    if url.scheme not in ("mysql", "mariadb") or url.query:
        raise bad_url()
    from_url = {key: unquote(str(part)) for key, part in (parts | {"database": url.path[1:]}).items() if part}
    given = ConnectionSettings(from_url | settings.values, settings.secrets)
    return {
        "host": given.values.get("host", "localhost"),
        "port": int(given.values.get("port", 3306)),
        "database": given.values.get("default_schema") or given.required("database"),
        "user": given.values.get("user"),
        "password": given.values.get("password", "").encode(),
        "connect_timeout": int(given.values.get("connect_timeout", 15)),
    }


def _reason(error: Exception) -> str:
    return str(error.args[-1]) if error.args else type(error).__name__
