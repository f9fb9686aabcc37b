"""Keeps secrets out of logs, and masked values out of errors.

Databases quote the value that they stumble on, in no set form: with quotes or without, whole or in part. So a message
keeps only the words that are known to be no data: those of the definition, and the common ones of such messages.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.connections import read_settings
from reconciler.expressions.literal_secrets import literal_secrets
from reconciler.model.connections import redacted, secret_references, spellings_of
from reconciler.model.continuous import JOB_FAILED
from reconciler.model.facts import TABLE, variable_key
from reconciler.model.mask_propagation import marked_table
from reconciler.model.objects import Object
from reconciler.model.operations import WorkFailed
from reconciler.model.repo_state import RepoState, facts_in
from reconciler.sql.dialects import PASSWORD_VARIABLES

_SECRET_WORD = r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|WEBHOOK|CREDENTIALS?)(_|$)"
_SECRET_NAME = re.compile("|".join((_SECRET_WORD, *PASSWORD_VARIABLES)))
_PLACE_NAME = re.compile(r"_(FILE|PATH|DIR)$")
_SHORTEST_GUESS = 6  # a variable that is secret only by its name may be a switch, such as USE_KEY=1
_SHORTEST_CERTAIN = 12  # a value may equal a shorter secret by chance
_FROM_A_DATABASE = ("database-error", "invalid-sql", JOB_FAILED)
# reconcile's own messages, in which whatever comes from a file is written as by `repr`. A heading may be a row's value.
_ABOUT_A_FILE = ("bad-data-file", "missing-column")
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1)[^\\])*\1""")
_WORD = re.compile(r"[^\s\"'`(),.:;=]+")
_GAP = "…"
_NOTE = "(Words that may be masked values are left out.)"
_COMMON = """
a accept access aggregate already ambiguous an and are argument arguments as at be because bigint binder bindings blob
boolean by can candidate cannot cast casting catalog character check clause column columns connection connections
constraint contains conversion convert could create data database date deadlock decimal default denied destination
detail detected did disk division does double duplicate duplicated entry error exist exists expected failed failing
field float for foreign format found from full function has have hint in incorrect index input int32 int64 integer
interrupted into invalid io is it json key line lock long lost matches mean memory more must name no not not-null null
numeric of on operator or out output overflow parser permission present primary query range referenced relation
returned row rows schema server source sql statement string subquery syntax table test text than the this time timeout
timestamp to too transaction truncated type types unique unknown update used uuid value values varchar varying view
violates violation when with you zero
"""


def secrets_in_environment() -> set[str]:
    names = (name for name in os.environ if _SECRET_NAME.search(name.upper()) and not _PLACE_NAME.search(name.upper()))
    return {os.environ[name] for name in names if len(os.environ[name]) >= _SHORTEST_GUESS}


def written_secrets(state: RepoState, id: str) -> set[str]:
    """Return the literal secrets in an object's definition, and in the Variables that it uses."""
    variables = (key for key in facts_in(state, id).needs if key.startswith(variable_key("")))
    objects = filter(None, map(state.object, (id, *variables)))
    return {secret for obj in objects for _, secret in literal_secrets(obj)}


class Secrets(NamedTuple):
    forms: tuple[str, ...]

    def __repr__(self) -> str:
        return "Secrets()"

    @classmethod
    def of(cls, connections: Iterable[Object], root: Path, others: Iterable[str]) -> "Secrets":
        found = set(others)
        for key, reference in (each for obj in connections for each in secret_references(obj.spec)):
            with suppress(WorkFailed):  # not on this machine, so nothing can print it
                found.update(read_settings({key: reference}, (key,), root).secrets)
        return cls(spellings_of(found))

    def hidden_in(self, text: str) -> str:
        return redacted(text, self.forms)

    def refuse_in(self, outputs: dict[str, str]) -> None:
        """Refuse an output that holds a secret. Outputs are stored, and redacting one would pass on a wrong value."""
        for name, value in outputs.items():
            if any(len(form) >= _SHORTEST_CERTAIN and form in value for form in self.forms):
                fix = "Have the next task read it from its own environment."
                raise WorkFailed("invalid-output", f"The output {name} holds a secret, and outputs are stored. {fix}")


class ErrorRedactor(NamedTuple):
    """Redacts the words of a database error that may be masked values."""

    words: frozenset[str] | None = None  # that may be shown; None where nothing is masked

    def message_of(self, failure: WorkFailed) -> str:
        text = failure.message
        if failure.code in _ABOUT_A_FILE:
            return _noted(text, _QUOTED.sub(lambda quoted: self._known_words(quoted[0]), text))
        return self.without_values(text) if failure.code in _FROM_A_DATABASE else text

    def without_values(self, text: str) -> str:
        return _noted(text, self._known_words(text))

    def _known_words(self, text: str) -> str:
        if (words := self.words) is None:
            return text
        return _WORD.sub(lambda word: word[0] if word[0].lower() in words else _GAP, text)


def _noted(text: str, kept: str) -> str:
    """Say so if words were left out. Gaps are joined, or they would show how many words and stops a value has."""
    return text if kept == text else re.sub(rf"{_GAP}(\W*{_GAP})+", _GAP, kept).rstrip() + f" {_NOTE}"


def redactor_for(state: RepoState, id: str) -> ErrorRedactor:
    facts, obj = facts_in(state, id), state.object(id)
    tables = {key: marked_table(state, key) for key in {*facts.needs, *facts.provides} if key.startswith(TABLE)}
    if not any(table and table.is_marked() for table in tables.values()):
        return ErrorRedactor()
    columns = [name for table in tables.values() if table for name in table.types()]
    written = " ".join([*tables, *columns, str(obj.spec if obj else "").replace("\\n", " ")]).lower()
    return ErrorRedactor(frozenset([*_COMMON.split(), *re.findall(r"\b[^\W\d]\w*", written)]))
