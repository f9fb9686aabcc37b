"""Lineage as a tree, as JSON, as a Mermaid graph and as OpenLineage events."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reconciler.model.plans import LineageEdge
from reconciler.planning.lineage import Lineage, LineageNode, Walk, source, target
from reconciler.views.markdown_text import mermaid_label
from reconciler.views.terminal import bold, dim, listed, paint, paragraphs, titled, toned

_DEEPEST = 20  # levels; a deeper branch starts again at the margin
_EVENT_SCHEMA = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/JobEvent"
_FACET_SCHEMA = (
    "https://openlineage.io/spec/facets/1-2-0/ColumnLineageDatasetFacet.json#/$defs/ColumnLineageDatasetFacet"
)


def lineage_text(lineage: Lineage, env: str) -> str:
    name = _namer(lineage)
    directions = (
        ("Upstream", lineage.up, source, "Nothing here feeds it."),
        ("Downstream", lineage.down, target, "Nothing here reads it."),
    )
    trees = [
        titled(title, list(_trees(lineage, walk, far_end, name)) if any(walk.values()) else [nothing])
        for title, walk, far_end, nothing in directions
        if walk is not None
    ]
    unknown = f"the column lineage of {listed(lineage.opaque)} is incomplete, so there may be more"
    subjects = listed([name(node) for node in lineage.subjects])
    return paragraphs(
        [dim(f"Lineage of {subjects}, {'live' if env == 'prod' else 'on dev'}.")],
        *trees,
        [f"{toned('warning')}: {paint(unknown)}"] if lineage.opaque else [],
    )


def lineage_json(lineage: Lineage, env: str) -> dict[str, Any]:
    edges = [
        {
            "from": str(source(edge)),
            "to": str(target(edge)),
            "via": edge.via,
            "using": list(lineage.using.get(edge.via, ())),
            "indirect": edge.indirect,
            "source": _node_json(source(edge)),
            "target": _node_json(target(edge)),
        }
        for edge in lineage.edges()
    ]
    subjects = [_node_json(node) for node in lineage.subjects]
    return {"env": env, "subjects": subjects, "edges": edges, "incomplete": list(lineage.opaque)}


def lineage_mermaid(lineage: Lineage) -> str:
    edges, name = lineage.edges(), _namer(lineage)
    nodes = dict.fromkeys([*lineage.subjects, *(end(edge) for edge in edges for end in (source, target))])
    ids = {node: f"n{number}" for number, node in enumerate(nodes)}
    lines = [
        *(f"{id}[{mermaid_label(name(node))}]" for node, id in ids.items()),
        *(
            f"{ids[source(e)]} {'-.->' if e.indirect else '-->'}|{mermaid_label(e.via)}| {ids[target(e)]}"
            for e in edges
        ),
        *(f"style {ids[node]} stroke-width:3px" for node in lineage.subjects),
    ]
    return "\n  ".join(["flowchart LR", *lines])


def openlineage_events(edges: Iterable[LineageEdge], producer: str, at: str) -> list[dict[str, Any]]:
    """Return one JobEvent for each object: its lineage as defined, with no run. `producer` is a URI."""
    by_job: dict[str, dict[LineageNode, list[LineageEdge]]] = defaultdict(lambda: defaultdict(list))
    for edge in edges:
        by_job[edge.via][target(edge).whole].append(edge)
    return [
        {
            "eventTime": at,
            "producer": producer,
            "schemaURL": _EVENT_SCHEMA,
            "job": {"namespace": "reconcile", "name": job},
            "inputs": list(map(_dataset, sorted({source(e).whole for into in outputs.values() for e in into}))),
            "outputs": [_output(table, into, producer) for table, into in sorted(outputs.items())],
        }
        for job, outputs in sorted(by_job.items())
    ]


def _output(table: LineageNode, edges: list[LineageEdge], producer: str) -> dict[str, Any]:
    inputs: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for edge in edges:
        if edge.source_column:
            how = [{"type": "INDIRECT" if edge.indirect else "DIRECT"}]
            field = {**_dataset(source(edge)), "field": edge.source_column, "transformations": how}
            inputs[edge.target_column].append(field)
    if not inputs:
        return _dataset(table)
    facet = {
        "_producer": producer,
        "_schemaURL": _FACET_SCHEMA,
        "fields": {column: {"inputFields": fields} for column, fields in inputs.items() if column},
        "dataset": inputs.get("", []),
    }
    return {**_dataset(table), "facets": {"columnLineage": facet}}


def _dataset(node: LineageNode) -> dict[str, str]:
    return {"namespace": node.connection, "name": node.table}


def _node_json(node: LineageNode) -> dict[str, str | None]:
    return {"connection": node.connection, "table": node.table, "column": node.column or None}


def _namer(lineage: Lineage) -> Callable[[LineageNode], str]:
    """Return a function that names a node, with its Connection only if the lineage has more than one."""
    connections = {node.connection for nodes in (lineage.up, lineage.down) for node in nodes or ()}
    return (lambda node: f"{node.connection}:{node}") if len(connections) > 1 else str


def _trees(
    lineage: Lineage, walk: Walk, far_end: Callable[[LineageEdge], LineageNode], name: Callable[[LineageNode], str]
) -> Iterator[str]:
    roots = deque(lineage.subjects)
    opened = set(roots)

    def branches(node: LineageNode, margin: str) -> list[tuple[LineageEdge, str, bool]]:
        """In the order of a stack, so that direct edges come out first."""
        edges = sorted(walk[node], key=lambda edge: edge.indirect)
        return [(edge, margin, position == 0) for position, edge in enumerate(reversed(edges))]

    while roots:
        root = roots.popleft()
        yield bold(name(root))
        stack = branches(root, "")
        while stack:
            edge, margin, is_last = stack.pop()
            node, note = far_end(edge), f"via {edge.via}"
            note += f" using {listed(lineage.using[edge.via])}" if edge.via in lineage.using else ""
            note += f", deciding the rows of {edge.target_table}" if edge.indirect else ""
            if walk[node] and node in opened:
                note += " (see above)" if node not in roots else " (see below)"
            elif walk[node] and len(margin) >= 3 * _DEEPEST:
                note += " (see below)"
                roots.append(node)
            else:
                stack += branches(node, margin + ("   " if is_last else "│  "))
            opened.add(node)
            joint = ("└" if is_last else "├") + ("╌ " if edge.indirect else "─ ")
            yield f"{dim(margin + joint)}{paint(name(node))}  {dim(note)}"
