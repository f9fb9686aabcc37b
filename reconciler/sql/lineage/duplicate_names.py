"""How DuckDB numbers columns that share a name, and which value each name may then hold.

With all columns known, the second `a` is `a_1`. Beside columns that the repo does not list, any `a` may be the first.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.sql.facts import TableColumn
from reconciler.sql.lineage.binding_log import BindingLog
from reconciler.sql.lineage.values import NO_SOURCES, BoundColumn, BoundRelation, spend, unnumbered, with_sources


def numbered(relation: BoundRelation, record: BindingLog) -> BoundRelation:
    """Return a relation with repeated names made unique: a, a_1, a_2."""
    if len({field.name for field in relation.fields}) < len(relation.fields):
        relation = replace(relation, fields=_with_unique_names(relation.fields))
    if not (relation.rests or record.has_unknown_order(relation)):
        return relation
    namesakes = _namesakes(relation)
    if not namesakes:
        return relation

    def with_rivals(field: BoundColumn) -> BoundColumn:
        """Add the masked columns that may have this one's name in its place."""
        if (stem := unnumbered(field.name)) not in namesakes:
            return field
        rivals = [rest.known_sources(field.name) for rest in relation.rests]
        rivals += [namesakes[stem]] if stem != field.name.lower() else []
        return with_sources(field, record.masked_among(NO_SOURCES.union(*rivals)))

    fields = list(map(with_rivals, relation.fields)) if record.masked else relation.fields
    return replace(relation, fields=fields, rests=tuple(replace(rest, namesakes=namesakes) for rest in relation.rests))


def _with_unique_names(fields: Sequence[BoundColumn]) -> list[BoundColumn]:
    unique: dict[str, BoundColumn] = {}
    numbers: Counter[str] = Counter()
    for field in fields:
        name = field.name
        while name in unique:
            numbers[field.name] += 1
            name = f"{field.name}_{numbers[field.name]}"
        unique[name] = replace(field, name=name)
    return list(unique.values())


def _namesakes(relation: BoundRelation) -> dict[str, frozenset[TableColumn]]:
    """Return the names that may be repeated, without numbers, each with the sources of all the columns that have it."""
    spend(len(relation.fields) + sum(len(rest.masked) + len(rest.namesakes) for rest in relation.rests))
    only = relation.tables[0] if len(relation.tables) == 1 else None
    is_one_table = only and [rest.table for rest in relation.rests] in ([], [only])
    # A table repeats no name by itself, so its own columns count only where another column has their name.
    added = {f.name.lower() for f in relation.fields if not (is_one_table and (only, f.name) in f.origins)}
    columns = [(field.name, field.value.sources) for field in relation.fields]
    columns += [(source[1], frozenset([source])) for rest in relation.rests for source in rest.masked]
    repeated = [(name, sources) for name, sources in columns if name.lower() in added or not is_one_table]
    found = defaultdict[str, set[TableColumn]](set)
    for name, sources in (*repeated, *(each for rest in relation.rests for each in rest.namesakes.items())):
        found[unnumbered(name)] |= sources
    return {name: frozenset(sources) for name, sources in found.items()}
