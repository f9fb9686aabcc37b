"""What must not appear in a log, whatever a script or a database prints."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.connections.settings import read_settings
from reconciler.expressions.literal_secrets import literal_secrets
from reconciler.model.connections import secret_references
from reconciler.model.keys import variable_key
from reconciler.model.objects import Object
from reconciler.model.operations import WorkFailed
from reconciler.model.redaction import redacted, spellings_of
from reconciler.model.repo_state import RepoState, facts_in

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|WEBHOOK|CREDENTIALS?)(_|$)|PGPASSWORD|MYSQL_PWD")
_PLACE_NAME = re.compile(r"_(FILE|PATH|DIR)$")
_SHORTEST_GUESS = 6  # a variable that is secret only by its name may be a switch, such as USE_KEY=1
_SHORTEST_CERTAIN = 12  # a value may equal a shorter secret by chance


def secrets_in_environment() -> set[str]:
    names = (name for name in os.environ if _SECRET_NAME.search(name.upper()) and not _PLACE_NAME.search(name.upper()))
    return {os.environ[name] for name in names if len(os.environ[name]) >= _SHORTEST_GUESS}


def written_secrets(snapshot: RepoState, id: str) -> set[str]:
    """Return the literal secrets in an object's definition, and in the Variables that it uses."""
    variables = (key for key in facts_in(snapshot, id).needs if key.startswith(variable_key("")))
    objects = filter(None, map(snapshot.object, (id, *variables)))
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
