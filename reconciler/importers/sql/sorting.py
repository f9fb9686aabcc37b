"""Tells statements apart by their first words, so that only those worth importing need be parsed."""

import re
from typing import Literal

from reconciler.importers.sql.scripts import ScriptStatement

Role = Literal["client", "create", "select", "amend", "drop", "other"]

_CREATES = re.compile(r"create\s+(?:(?!(?:function|procedure|for|as|on)\b)[^\s(]+\s+){0,9}?(?:table|view)\s", re.I)
_SELECTS = re.compile(r"\(|(?:select|with|from|values|pivot|unpivot)\b", re.I)
_HAS_EFFECTS = re.compile(r"select\s+(?:pg_catalog\.)?(?:set_config|setval)\s*\(", re.I)
_AMENDS = re.compile(r"alter\s+table\s|create\s+(?:\w+\s+){0,2}index\s|comment\s+on\s+(?:table|view|mat|column)", re.I)
_DROPS = re.compile(r"drop\s+(?:table|view|materialized|index)\s", re.I)
_LABEL = re.compile(r"[\\.]\S\w*|/\*!|[a-z]+(?:\s+or\s+replace)?(?:\s+[a-z_]+\b)?", re.I)
_ROLES: list[tuple[re.Pattern[str], Role]] = [
    (_HAS_EFFECTS, "other"),
    (_CREATES, "create"),
    (_SELECTS, "select"),
    (_AMENDS, "amend"),
    (_DROPS, "drop"),
]


def role_of(statement: ScriptStatement) -> Role:
    if statement.is_for_client:
        return "client"
    return next((role for pattern, role in _ROLES if pattern.match(statement.text)), "other")


def label_of(statement: ScriptStatement) -> str:
    """Return a statement's first words, for a message. The rest may hold a password."""
    found = _LABEL.match(statement.text)
    return f"`{' '.join(found[0].split())}`" if found else "text that is not SQL"
