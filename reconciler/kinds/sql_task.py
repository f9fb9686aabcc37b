"""SqlTask: a query that fills a table or defines a view, or a script. Its SQL is its own, or a Template's."""

from reconciler.kinds.common.sql_work import Compiling, Query, kind_from
from reconciler.kinds.template import use_template
from reconciler.language.templates import fill_sql


def _compile(compiling: Compiling) -> Query:
    spec = compiling.draft.spec
    field, text = "sql", spec.get("sql")
    if "template" in spec:
        field, use = "template", use_template(compiling.draft)
        text = use and fill_sql(use.template["sql"], use.values, compiling.place.dialect)
    key = tuple(spec["key"] or spec["partition_by"])
    using = (spec["template"],) if "template" in spec else ()
    text = text and compiling.with_values(text, field)
    return Query(text, field, spec["mode"], key, covers=("template", "with"), using=using, in_repo_zone=True)


KIND = kind_from(_compile)
