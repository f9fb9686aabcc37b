"""A dbt project, from its compiled manifest. Nothing here needs dbt itself."""

from reconciler.importers.dbt.artifacts import read_project
from reconciler.importers.dbt.conversion import convert_project

__all__ = ["convert_project", "read_project"]
