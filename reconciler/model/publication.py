"""What publishing one version of an object asks of the databases."""

from msgspec import Struct

from reconciler.model.operations import DatabaseOperation
from reconciler.model.pipelines import PrepareCopy
from reconciler.model.streams import DetachStream, PrepareStream
from reconciler.model.tables import Relation

Operation = DatabaseOperation | PrepareCopy | PrepareStream | DetachStream
"""One thing to do. The last three name their own Connections, and may involve several."""


class Publication(Struct, frozen=True):
    connection: str = ""  # for the operations that name none
    work: tuple[Operation, ...] = ()
    owned: tuple[Relation, ...] = ()  # the tables and views that the version owns afterwards
