"""An object's neighbourhood as a graph of tables, which open to their columns."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from reconciler.model.connections import STORE_TYPES
from reconciler.model.facts import TABLE, connection_key
from reconciler.model.plans import LineageEdge
from reconciler.model.repo_state import RepoState, facts_in, provider_of, provision_of
from reconciler.planning.lineage import LineageNode, columns_of, lineage_of, source, target, with_columns
from reconciler.web.graphs import Box, BoxRow, Drawing, Link, columns_for, lay_out

_DEPTH = 2
_PER_STEP = 8
_MOST_ROWS = 40


class Links(NamedTuple):
    """Where the parts of the graph lead."""

    to_object: Callable[..., str]  # an id, and arguments
    to_here: Callable[..., str]


class LineageGraph(NamedTuple):
    drawing: Drawing
    tables: list[str]
    is_cut: bool
    opaque: list[str]


def lineage_graph(state: RepoState, id: str, column: str, opened: Collection[str], links: Links) -> LineageGraph | None:
    """Draw an object's lineage, or only one `column`'s. None means that it neither writes nor reads a table."""
    facts = facts_in(state, id)
    own = [LineageNode.at(key) for key in facts.without_aliases() if key.startswith(TABLE)][:_PER_STEP]
    read = [LineageNode.at(key) for key, need in facts.needs.items() if key.startswith(TABLE) and need.flows][
        :_PER_STEP
    ]
    if not (own or read):
        return None
    traced = [table._replace(column=column) for table in own if column in columns_of(state, table.key)]
    starts = traced or own or read
    near, edges, beyond, opaque = dict.fromkeys(starts), set[LineageEdge](), dict[LineageNode, int](), set[str]()
    for is_up in (True, False) if own else (True,):
        step: Sequence[LineageNode] = starts
        for depth in range(_DEPTH + bool(traced) + 1):
            found = lineage_of(state, step, up=is_up, down=not is_up, most=len(step))
            far_end, walk = (source, found.up) if is_up else (target, found.down)
            onward = sorted((edge for each in (walk or {}).values() for edge in each), key=lambda edge: edge.indirect)
            fresh = [node for node in dict.fromkeys(map(far_end, onward)) if node not in near]
            step = fresh[:_PER_STEP] if depth < _DEPTH + bool(traced) else []
            near |= dict.fromkeys(step)
            edges.update(edge for edge in onward if far_end(edge) in near)
            for node, each in (walk or {}).items():
                beyond[node.whole] = beyond.get(node.whole, 0) + len({far_end(edge) for edge in each} - near.keys())
            opaque.update(found.opaque)

    tables = list(dict.fromkeys(node.whole for node in near))
    if traced:
        rows = {table: [node.column for node in near if node.whole == table and node.column] for table in tables}
        rows |= {table.whole: list(columns_of(state, table.key)) for table in traced}
    else:
        rows = {table: list(columns_of(state, table.key)) for table in tables if _name(table) in opened}
        edges = {edge for edge in with_columns(state, edges) if not edge.indirect}
    drawn = _links(edges, rows, "lit" if traced else "")
    drawn += [] if own else [Link(_name(table), id) for table in read]
    columns = columns_for([*map(_name, tables), *([] if own else [id])], drawn)

    def box(table: LineageNode) -> Box:
        name, speaker, provision = _name(table), provider_of(state, table.key), provision_of(state, table.key)
        owner, types = id if table in own else speaker and speaker[0], provision.types() if provision else {}
        listed = [
            BoxRow(
                each, types.get(each) or "", (owner and links.to_object(owner, column=each)) or "", is_lit(table, each)
            )
            for each in rows.get(table, ())
        ]
        if len(listed) > _MOST_ROWS:
            listed.sort(key=lambda row: not row.is_lit)
            listed[_MOST_ROWS:] = [BoxRow(f"and {len(listed) - _MOST_ROWS:,} more")]
        place, title = _split(state, table)
        can_open = not traced and columns_of(state, table.key)
        return Box(
            name,
            columns[name],
            title,
            f"{place} · {facts_in(state, owner).kind if owner else 'not declared'}",
            "subject" if table in own else "" if owner else "affected",
            links.to_object(owner) if owner else "",
            listed,
            links.to_here(open=sorted({*opened} ^ {name})) if can_open else "",
            f"+{beyond[table]:,}" if beyond.get(table) else "",
        )

    def is_lit(table: LineageNode, name: str) -> bool:
        return table._replace(column=name) in near

    boxes = [*map(box, tables), *([] if own else [Box(id, columns[id], id, facts.kind, "subject")])]
    return LineageGraph(lay_out(boxes, drawn), list(map(_name, tables)), any(beyond.values()), sorted(opaque))


def _split(state: RepoState, table: LineageNode) -> tuple[str, str]:
    """Return a table's schema and name, or a file's store and path."""
    connection = state.object(connection_key(table.connection))
    if connection and connection.spec.get("type") in STORE_TYPES:
        return table.connection, table.table
    schema, _, name = table.table.rpartition(".")
    return schema or table.connection, name


def _name(table: LineageNode) -> str:
    return table.key.removeprefix(TABLE)


def _links(edges: Collection[LineageEdge], rows: dict[LineageNode, Any], tone: str) -> list[Link]:
    """Return the links to draw. One between two tables is left out if those between their columns say more."""
    links = set()
    for edge in edges:
        ends = source(edge), target(edge)
        if ends[0].whole != ends[1].whole:
            shown = [end.column if end.column in rows.get(end.whole, ()) else "" for end in ends]
            links.add(Link(_name(ends[0]), _name(ends[1]), shown[0], shown[1], "faint" if edge.indirect else tone))
    by_column = {link[:2] for link in links if link.source_row or link.target_row}
    return sorted(link for link in links if link.source_row or link.target_row or link[:2] not in by_column)
