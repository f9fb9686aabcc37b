"""Compares a database's default time zone with the repo's."""

from datetime import UTC, datetime, timedelta

from reconciler.engines.database import Database
from reconciler.language.zones import zone_named


def clocks_agree(database: Database, zone: str) -> bool | None:
    """Servers have their own names for zones, so two count as the same if their clocks agree all through this year."""
    new_year = datetime(datetime.now(UTC).year, 1, 1, tzinfo=UTC)
    instants = [new_year + timedelta(weeks=week) for week in range(52)]
    found = database.default_time_zone([instant.replace(tzinfo=None) for instant in instants])
    return found and found[1] == [instant.astimezone(zone_named(zone)).replace(tzinfo=None) for instant in instants]
