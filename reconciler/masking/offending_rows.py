"""Masks the rows that are shown when a data test fails."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.expressions.literal_secrets import HIDDEN
from reconciler.kinds.common.sql_resolution import shape_in
from reconciler.masking.disclosure import Visibilities, Visibility, of_query, strictest_by_column
from reconciler.masking.redaction import Secrets
from reconciler.model import limits
from reconciler.model.facts import TABLE, Provision, connection_key, table_key
from reconciler.model.mask_propagation import marked_table, marks_on
from reconciler.model.masks import marks_by_column
from reconciler.model.operations import DataTest
from reconciler.model.repo_state import RepoState, facts_in, value_of
from reconciler.model.results import OffendingRows, RowSample
from reconciler.model.work import Job
from reconciler.sql.lineage.resolve import resolve_sql
from reconciler.sql.outline import outline_sql
from reconciler.views.terminal import clipped


def with_hidden_columns(test: DataTest, count: int, sample: RowSample, shown: Visibilities) -> OffendingRows:
    """Return a test's rows with *** for each column that is masked or made from one, and with long values cut."""
    hidden = [bool(shown.get(name.lower())) for name in sample.columns]
    rows = tuple(
        tuple(
            HIDDEN if hides else value and clipped(value, limits.SAMPLE_VALUE_CHARACTERS)
            for hides, value in zip(hidden, row, strict=True)
        )
        for row in sample.rows
    )
    return OffendingRows(test.name, count, test.only_warns, test.columns, sample.columns, rows)


def without_secrets_in(sample: RowSample, secrets: Secrets) -> RowSample:
    return replace(sample, rows=tuple(tuple(each and secrets.hidden_in(each) for each in row) for row in sample.rows))


class FailedTests:
    """Collects the offending rows of one run. Only making it reads the definitions, so any thread may call `add`."""

    def __init__(self, state: RepoState, id: str, job: Job, secrets: Secrets) -> None:
        facts, sql = facts_in(state, id), job.work.sql if job.work else None
        keys = (key for key in {*facts.needs, *facts.provides} if key.startswith(TABLE))
        self._tables = {key: marked_table(state, key) for key in keys}
        self._may_be_masked = bool(facts.unseen_marks) or any(t and t.is_marked() for t in self._tables.values())
        # A build points the queries at staged tables, and the masks go by the live ones.
        self._tests = sql.tests if sql else ()
        self._connection, self._secrets = job.connection or "", secrets
        self._settings = value_of(state, connection_key(self._connection)) if self._may_be_masked else None
        self.found: dict[str, OffendingRows] = {}  # by the test's name

    def add(self, test: DataTest, count: int, sample: RowSample) -> None:
        shown = self._visibilities(test.name, sample.columns) if self._may_be_masked else {}
        self.found[test.name] = with_hidden_columns(test, count, without_secrets_in(sample, self._secrets), shown)

    def _visibilities(self, test: str, names: Sequence[str]) -> Visibilities:
        """Hide all the columns unless the test's query can be traced to tables whose marks are known."""
        queries, all_hidden = [each.rows_query for each in self._tests if each.name == test], _all(names)
        if len(queries) != 1 or not self._settings:
            return all_hidden
        outline = outline_sql(queries[0], self._settings["dialect"], self._settings["default_schema"])
        if outline.hides_reads or any(table_key(self._connection, each) not in self._tables for each in outline.reads):
            return all_hidden
        tables = {each: self._tables[table_key(self._connection, each)] or Provision() for each in outline.reads}
        shapes = {name: shape_in(each) for name, each in tables.items()}
        read = {
            name: strictest_by_column(
                (column, Visibility.RULED if marks_on(each, column) else Visibility.PLAIN)
                for column in {*each.types(), *marks_by_column(each)}
            )
            for name, each in tables.items()
        }
        facts = resolve_sql(outline, shapes.get)
        output = facts.outputs.get(None)
        if output and [each.name.lower() for each in output.columns] != [name.lower() for name in names]:
            # The table's columns are not as declared, or in another order, so places tell nothing.
            facts = facts._replace(opaque=True)
        return of_query(facts, facts, names, {}, read)


def _all(names: Sequence[str]) -> Visibilities:
    return {name.lower(): Visibility.HIDDEN for name in names}
