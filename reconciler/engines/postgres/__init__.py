"""PostgreSQL: DDL is transactional, and tables are altered in place."""

from reconciler.engines.base.protocol import Capabilities, EngineSpec, lazily

CAPABILITIES = Capabilities(transactional_ddl=True, roles=True, views_follow_renames=True)
SPEC = EngineSpec(
    lazily("postgres", "database:connect"),
    CAPABILITIES,
    bulk_transfer=lazily("postgres", "bulk_transfer:PostgresTransfer"),
    change_log=lazily("postgres", "change_log:PostgresChangeLog"),
    scratch=lazily("postgres", "scratch:connect"),
    sandbox=lazily("postgres", "sandbox:connect"),
)
