"""The changed objects and what they reach, as a Mermaid graph small enough to read."""

from collections import defaultdict

from reconciler.model.plans import Plan
from reconciler.views.inert import mermaid_label
from reconciler.views.size_limit import GAP, FittedText, PagePart

_SIZES = (30, 15, 6)  # of objects, tried in turn
_LINKS_PER_OBJECT = 3
_STYLES = {
    "new": "fill:#dafbe1,stroke:#1a7f37,color:#1f2328",
    "changed": "fill:#fff8c5,stroke:#9a6700,color:#1f2328",
    "delete": "fill:#ffebe9,stroke:#cf222e,color:#1f2328",
    "affected": "fill:#f6f8fa,stroke:#8c959f,color:#1f2328",
}
_LEGEND = "Green is new, yellow changed, red deleted, and grey affected."


def graph(plan: Plan) -> PagePart:
    types = {change.edit.id: change.edit.type for change in plan.changes}
    ids = _nearest_first(plan)

    def drawn(size: int) -> str:
        names = {id: f"n{number}" for number, id in enumerate(ids[:size])}
        links = [(names[a], names[b]) for a, b in plan.links if a in names and b in names][: size * _LINKS_PER_OBJECT]
        classes = {id: types.get(id, "affected") for id in names}
        lines = [
            *(f"{name}[{mermaid_label(id)}]:::{classes[id]}" for id, name in names.items()),
            *(f"{above} --> {below}" for above, below in links),
            *(f"classDef {name} {style}" for name, style in _STYLES.items() if name in classes.values()),
        ]
        cut = f" Drawn: {len(names)} of {len(ids):,} objects and {len(links)} of {len(plan.links):,} links."
        legend = _LEGEND + (cut if len(links) < len(plan.links) else "")
        return "\n  ".join(["```mermaid\nflowchart LR", *lines]) + f"\n```{GAP}_{legend}_"

    drawings = [drawn(size) for size in _SIZES] if ids else [""]

    def fit(room: int) -> FittedText:
        return next((FittedText(text) for text in drawings if len(text) <= room), FittedText("", False))

    return fit


def _nearest_first(plan: Plan) -> list[str]:
    """Order the linked objects: each change with its direct readers, so that any first few make a connected graph."""
    below = defaultdict(list)
    for above, id in plan.links:
        below[above].append(id)
    order = [id for c in plan.changes if c.edit.id in below for id in (c.edit.id, *below[c.edit.id][:5])]
    order = list(dict.fromkeys(order))
    seen = set(order)
    for above in order:
        fresh = [id for id in below.get(above, ()) if id not in seen]
        seen.update(fresh)
        order += fresh
    return list(dict.fromkeys([*order, *(id for link in plan.links for id in link)]))
