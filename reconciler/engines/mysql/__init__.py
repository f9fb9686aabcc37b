"""MySQL and MariaDB: DDL commits at once, so a release is tried on copies, journalled, and only then carried out."""

from reconciler.engines.base.protocol import Capabilities, EngineSpec, lazily

CAPABILITIES = Capabilities(roles=True)
SPEC = EngineSpec(
    lazily("mysql", "database:connect"),
    CAPABILITIES,
    bulk_transfer=lazily("mysql", "bulk_transfer:MySQLTransfer"),
    change_log=lazily("mysql", "change_log:MySQLChangeLog"),
    scratch=lazily("mysql", "scratch:connect"),
    sandbox=lazily("mysql", "sandbox:connect"),
)
