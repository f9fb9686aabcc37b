"""Keeps masked values out of errors.

Databases quote the value that they stumble on, in no set form: with quotes or without, whole or in part. So a message
keeps only the words that are known to be no data: those of the definition, and the common ones of such messages.
"""

import re
from typing import NamedTuple

from reconciler.model.keys import TABLE
from reconciler.model.mask_propagation import marked_table
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState, facts_in

_FROM_A_DATABASE = ("database-error", "invalid-sql")
_WORD = re.compile(r"[^\s\"'`(),.:;=]+")
_GAP = "…"
_NOTE = "(Words that may be masked values are left out.)"
_COMMON = """
a accept access aggregate already ambiguous an and are argument arguments as at be because bigint binder bindings blob
boolean by can candidate cannot cast casting catalog character check clause column columns connection constraint
contains conversion convert could create data database date deadlock decimal default denied destination detail
detected did disk division does double duplicate duplicated entry error exist exists expected failed failing field
float for foreign format found from full function has have hint in incorrect index input int32 int64 integer
interrupted into invalid io is it json key line lock long lost matches mean memory more must name no not not-null null
numeric of on operator or out output overflow parser permission present primary query range referenced relation
returned row rows schema server source sql statement string subquery syntax table test text than the this time timeout
timestamp to too transaction truncated type types unique unknown update used uuid value values varchar varying view
violates violation when with you zero
"""


class ErrorRedactor(NamedTuple):
    """Redacts the words of a database error that may be masked values."""

    words: frozenset[str] | None = None  # that may be shown; None where nothing is masked

    def message_of(self, failure: WorkFailed) -> str:
        return self.without_values(failure.message) if failure.code in _FROM_A_DATABASE else failure.message

    def without_values(self, text: str) -> str:
        if (words := self.words) is None:
            return text
        kept = _WORD.sub(lambda word: word[0] if word[0].lower() in words else _GAP, text)
        # Nor may the gaps show how many words and stops a value has.
        return text if kept == text else re.sub(rf"{_GAP}(\W*{_GAP})+", _GAP, kept).rstrip() + f" {_NOTE}"


def redactor_for(snapshot: RepoState, id: str) -> ErrorRedactor:
    facts, obj = facts_in(snapshot, id), snapshot.object(id)
    tables = {key: marked_table(snapshot, key) for key in {*facts.needs, *facts.provides} if key.startswith(TABLE)}
    if not any(table and table.is_marked() for table in tables.values()):
        return ErrorRedactor()
    columns = [name for table in tables.values() if table for name in table.types()]
    written = " ".join([*tables, *columns, str(obj.spec if obj else "").replace("\\n", " ")]).lower()
    return ErrorRedactor(frozenset([*_COMMON.split(), *re.findall(r"\b[^\W\d]\w*", written)]))
