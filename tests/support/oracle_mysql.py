"""Oracle's MySQL for tests, with the settings about primary keys that cloud hosts turn on."""

import os
from contextlib import contextmanager, suppress

import pymysql

from tests.support.databases import PASSWORD, MysqlWarehouse, answers, set_up
from tests.support.servers import TOOLS, free_port, reachable, running, server_directory, unavailable

# The variable names another installation to test, such as one of MySQL 8.0.
_PREFIX = TOOLS / os.environ.get("RECONCILE_TESTS_MYSQL", "mysql")
_SMALL_AND_UNSAFE = (
    "innodb-flush-method=nosync",
    "innodb-flush-log-at-trx-commit=0",
    "innodb-doublewrite=OFF",
    "innodb-file-per-table=OFF",
    "innodb-buffer-pool-size=64M",
    "innodb-redo-log-capacity=32M",
    "innodb-log-writer-threads=OFF",
    "innodb-stats-persistent=OFF",
    "innodb-use-native-aio=OFF",
    "performance-schema=OFF",
    "sync-binlog=0",
    "mysqlx=OFF",
    "auto-generate-certs=OFF",
    "tls-version=",
)


class OracleMysqlWarehouse(MysqlWarehouse):
    def set_key_rules(self, *, generate, require):
        """Sets whether the server gives new tables an invisible primary key, and whether it refuses those with none."""
        self.sql(
            f"set global sql_generate_invisible_primary_key = {generate}",
            f"set global sql_require_primary_key = {require}",
        )

    def columns(self, table):
        """The columns that `select *` gives, which leaves out an invisible key."""
        return [name for name, *_, extra in self.sql(f"show columns from {table}") if "INVISIBLE" not in extra]

    def reset(self):
        super().reset()
        self.set_key_rules(generate=True, require=True)


@contextmanager
def oracle_mysql_server():
    """Gives its port. `etl` may do everything, and a stream can follow its binlog."""
    if not (_PREFIX / "bin" / "mysqld").exists():
        unavailable("Oracle's MySQL")
    port = free_port()
    with server_directory() as directory:
        server = [reachable(_PREFIX, directory) / "bin" / "mysqld", "--no-defaults", f"--datadir={directory}/data"]
        server += [f"--{setting}" for setting in (f"tmpdir={directory}", *_SMALL_AND_UNSAFE)]
        account = f"create user etl identified by '{PASSWORD}';\ngrant all on *.* to etl with grant option;\n"
        (directory / "init.sql").write_text(account)
        set_up([*server, "--initialize-insecure", f"--init-file={directory}/init.sql"], directory)
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={directory}/socket", "--skip-name-resolve"]
        command = [*server, *address, "--log-bin=bin", "--binlog-row-metadata=FULL"]

        def connect():
            with suppress(pymysql.OperationalError):
                return pymysql.connect(host="127.0.0.1", port=port, user="etl", password=PASSWORD)

        with running(command, directory, lambda: answers(connect)):
            yield port
