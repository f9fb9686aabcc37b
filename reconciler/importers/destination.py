"""Learns from the repo where imported definitions will live."""

from reconciler.expressions.parameters import names_in
from reconciler.importers.drafts import Destination
from reconciler.importers.placing import problems_in, project_file
from reconciler.model import keys
from reconciler.model.errors import CannotRun
from reconciler.model.objects import CONFIG_FILE, DEFAULT_PROJECT, normalized_name
from reconciler.model.repo_state import RepoState, value_of
from reconciler.model.tables import TableName


def destination_in(snapshot: RepoState, project: str, other: str | None = None) -> Destination:
    """Return where a project's definitions go. `other` names a Connection in place of the project's own."""
    project = normalized_name(project)
    for problem in problems_in(project_file(project).text):
        raise CannotRun(f"--project {project!r}: {problem.message}", problem.fix)
    if existing := snapshot.object(keys.project_key(project)):
        project = existing.name
    settings = (value_of(snapshot, key) or {} for key in (keys.project_key(project), keys.REPO_DEFAULTS))
    usual = next((each["connection"] for each in settings if each.get("connection")), None)
    name = other.lower() if other else usual
    connection = name and value_of(snapshot, keys.connection_key(name))
    if not name or not connection:
        raise CannotRun(
            f"there is no valid Connection named {name}" if name else f"the project {project} has no connection",
            f"define a Connection, name it as `connection` in {CONFIG_FILE} or the Project, and run `reconcile check`",
        )

    def owner_of(table: TableName) -> str | None:
        for namespace in names_in(table.schema):
            if schemas := value_of(snapshot, keys.namespace_key(namespace)):
                table = table._replace(schema=table.schema.replace(f"${{{namespace}}}", schemas["prod"]))
        return next((id for id, owns in snapshot.providers(keys.table_key(name, table)).items() if owns), None)

    return Destination(
        DEFAULT_PROJECT if project.lower() == DEFAULT_PROJECT else project,
        connection["dialect"],
        connection["default_schema"],
        {id.lower() for id in snapshot.ids()},
        owner_of,
        None if name == usual else name,
    )
