"""A task's `tests`, as queries that must give no rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from reconciler.kinds.common.owned_relations import stored_names
from reconciler.kinds.common.placement import Placement
from reconciler.kinds.common.rendering import SqlRenderer
from reconciler.model.tables import TableName
from reconciler.sql.names import quote_name, quote_table, quote_text


class CompiledTest(NamedTuple):
    name: str
    field: str
    sql: str
    orders_runs: bool = False
    only_warns: bool = False


def compile_tests(
    tests: list[dict[str, Any]], target: TableName | None, placement: Placement, renderer: SqlRenderer
) -> Iterator[CompiledTest]:
    for position, test in enumerate(tests):
        ((check, about),) = (item for item in test.items() if item[0] not in ("name", "severity"))
        field = f"tests.{position}.{check}"
        if check == "sql":
            name, sql = f"sql test {position + 1}", renderer.with_values(about, field)
        elif target and check != "references":
            columns = [about["column"]] if check == "accepted_values" else about
            name, sql = (
                f"{check} {', '.join(columns)}",
                _within(check, about, stored_names(columns, placement), target, placement),
            )
        elif target and (parent := renderer.table(about["table"], f"{field}.table")):
            name, sql = f"references {about['column']}", _references(about, target, parent, placement)
        else:
            continue
        yield CompiledTest(test.get("name", name), field, sql, check == "references", test.get("severity") == "warning")


def unique_test(name: str, field: str, columns: Sequence[str], table: TableName, placement: Placement) -> CompiledTest:
    return CompiledTest(name, field, _within("unique", None, columns, table, placement))


def _within(check: str, about: Any, columns: Sequence[str], target: TableName, placement: Placement) -> str:
    names = [quote_name(name, placement.dialect) for name in columns]
    listed = ", ".join(names)
    rows = f"select {listed} from {quote_table(target, placement.dialect)} where"
    if check == "not_null":
        return f"{rows} {' or '.join(f'{name} is null' for name in names)}"
    if check == "unique":
        return f"{rows} {' and '.join(f'{name} is not null' for name in names)} group by {listed} having count(*) > 1"
    return f"{rows} {listed} not in ({', '.join(quote_text(str(v), placement.dialect) for v in about['values'])})"


def _references(about: dict[str, str], target: TableName, parent: TableName, placement: Placement) -> str:
    column, to = (
        quote_name(name, placement.dialect) for name in stored_names((about["column"], about["to"]), placement)
    )
    return (
        f"select c.{column} from {quote_table(target, placement.dialect)} c where c.{column} is not null"
        f" and not exists (select 1 from {quote_table(parent, placement.dialect)} p where p.{to} = c.{column})"
    )
