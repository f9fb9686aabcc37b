"""Real databases for tests: each gives its connection settings, sessions on them, and SQL by hand."""

import itertools
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb
import psycopg
import pymysql

from reconciler.engines.registry import open_engine
from tests.support.servers import free_port, running, server_directory, tool, unprivileged

PASSWORD = "hunter2-p@ss/word"
_tokens = itertools.count()


class Warehouse:
    """An empty database. `sql` goes through the driver alone, so it shows what anyone else would see."""

    type: str
    settings: dict

    def __init__(self, root):
        self.root = root
        self.told = []

    def session(self, **settings):
        return open_engine(self.type, self.settings | settings, self.root, self.told.append)

    def publish(self, *work, token=None, guard=lambda: None):
        with self.session() as engine:
            engine.publish(work, token or f"token-{next(_tokens)}", guard)

    def try_out(self, *work):
        with self.session() as engine:
            engine.try_out(work)

    def run(self, work):
        with self.session() as engine:
            return engine.run(work)

    def sql(self, *statements):
        """The rows of the last statement."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def rows(self, table):
        return sorted(self.sql(f"select * from {table}"), key=repr)

    def columns(self, table):
        schema, name = table.split(".")
        where = f"table_schema = '{schema}' and table_name = '{name}'"
        query = f"select column_name from information_schema.columns where {where} order by ordinal_position"
        return [name for (name,) in self.sql(query)]

    def relations(self):
        """Every table and view outside the database's own schemas and the reconciler's."""
        own = "'information_schema', 'pg_catalog', 'mysql', 'performance_schema', 'sys', '_reconcile'"
        fields = "table_schema, table_name, table_type"
        rows = self.sql(f"select {fields} from information_schema.tables where table_schema not in ({own})")
        return {f"{schema}.{name}": "view" if type == "VIEW" else "table" for schema, name, type in rows}

    def private(self, prefix):
        """The staged or the kept relations."""
        rows = self.sql("select table_name from information_schema.tables where table_schema = '_reconcile'")
        return sorted(f"_reconcile.{name}" for (name,) in rows if name.startswith(prefix))

    def contents(self):
        return {
            name: (kind, self.columns(name), self.rows(name), sorted(self.indexes(name)))
            for name, kind in self.relations().items()
        }


class DuckWarehouse(Warehouse):
    type = "duckdb"

    def __init__(self, root):
        super().__init__(root)
        self.path = root / "data" / "warehouse.duckdb"
        self.settings = {"path": "data/warehouse.duckdb"}

    def connect(self):
        self.path.parent.mkdir(exist_ok=True)
        return duckdb.connect(self.path, config={"autoinstall_known_extensions": False})

    def indexes(self, table):
        query = f"select index_name from duckdb_indexes() where schema_name || '.' || table_name = '{table}'"
        return [name for (name,) in self.sql(query)]

    def reset(self):
        self.path.unlink(missing_ok=True)


class ServerWarehouse(Warehouse):
    def __init__(self, root, port):
        super().__init__(root)
        (root / "password").write_text(f"{PASSWORD}\n")
        self.login = {"host": "127.0.0.1", "port": port, "user": "etl"}
        self.settings = self.login | {"database": "warehouse", "password": {"file": "password"}}
        self.reset()


class PostgresWarehouse(ServerWarehouse):
    type = "postgres"

    def connect(self, **login):
        return psycopg.connect(**self.login | {"dbname": "warehouse", "password": PASSWORD} | login, autocommit=True)

    def indexes(self, table):
        where = f"indrelid = '{table}'::regclass and not indisprimary"
        return [
            name
            for (name,) in self.sql(f"select relname from pg_index join pg_class on oid = indexrelid where {where}")
        ]

    def reset(self):
        schemas = self.sql("select quote_ident(nspname) from pg_namespace where nspname !~ '^(pg_|information_schema)'")
        self.sql(*(f"drop schema {name} cascade" for (name,) in schemas), "create schema public")


class MysqlWarehouse(ServerWarehouse):
    type = "mysql"

    def connect(self, **login):
        return pymysql.connect(**self.login | {"password": PASSWORD} | login, autocommit=True, ssl_disabled=True)

    def indexes(self, table):
        where = f"concat(table_schema, '.', table_name) = '{table}' and table_schema = '{table.split('.')[0]}'"
        rows = self.sql(f"select distinct index_name from information_schema.statistics where {where}")
        return [name for (name,) in rows if name != "PRIMARY"]

    def reset(self):
        own = ("information_schema", "mysql", "performance_schema", "sys")
        drops = [f"drop schema `{name.replace('`', '``')}`" for (name,) in self.sql("show schemas") if name not in own]
        reader = ("drop user if exists reader", f"create user reader identified by '{PASSWORD}'")
        self.sql("set foreign_key_checks = 0", *drops, "create schema warehouse", *reader)


@contextmanager
def postgres_server(*settings):
    """Gives its port. The database `warehouse` belongs to `etl`, who is no superuser; `reader` has no rights."""
    programs = server_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    port = free_port()
    with server_directory() as directory:
        (directory / "password").write_text(PASSWORD)
        options = ["-U", "admin", "-A", "password", "--pwfile", directory / "password", "-E", "UTF8", "--no-locale"]
        set_up([programs / "initdb", "-D", "data", "--no-sync", *options], directory)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        command += [f"--{setting}" for setting in settings]

        def connect():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(
                    host="127.0.0.1", port=port, user="admin", password=PASSWORD, dbname="postgres", autocommit=True
                )

        with running(command, directory, lambda: answers(connect)):
            with connect() as admin:
                admin.execute(f"create role reader login password '{PASSWORD}'")
                admin.execute(f"create role etl login password '{PASSWORD}'")
                admin.execute("create database warehouse owner etl")
            yield port


@contextmanager
def mariadb_server(*settings):
    """Gives its port. `etl` may do everything."""
    server, install = server_program("mariadbd", Path("/usr/sbin")), server_program("mariadb-install-db")
    port = free_port()
    with server_directory() as directory:
        options = ["--no-defaults", f"--datadir={directory}/data", f"--tmpdir={directory}", "--innodb-log-file-size=8M"]
        set_up([install, *options, "--skip-test-db"], directory)
        (directory / "init.sql").write_text(f"grant all on *.* to etl identified by '{PASSWORD}' with grant option;\n")
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={directory}/socket", "--skip-name-resolve"]
        speed = ["--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0", "--sync-frm=0", "--debug-no-sync"]
        command = [
            server,
            *options,
            *address,
            *speed,
            f"--init-file={directory}/init.sql",
            "--character-set-server=utf8mb4",
            *(f"--{setting}" for setting in settings),
        ]

        def connect():
            with suppress(pymysql.OperationalError):
                return pymysql.connect(host="127.0.0.1", port=port, user="etl", password=PASSWORD)

        with running(command, directory, lambda: answers(connect)):
            yield port


def server_program(name, *folders):
    """Debian keeps server programs off the PATH."""
    return next((folder / name for folder in reversed(folders) if (folder / name).exists()), None) or tool(name)


def set_up(command, directory):
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False, **unprivileged())
    assert done.returncode == 0, done.stdout + done.stderr


def answers(connect):
    if connection := connect():
        connection.close()
    return connection is not None
