"""What an export would write, and what a folder of a file store holds."""

from collections.abc import Sequence
from typing import Any

from reconciler.model.connections import FolderEntry
from reconciler.model.transfers import Entity, EntityPreview, Preview
from reconciler.views import terminal

_MOST_PARTITIONS = 12
_WIDEST_VALUE = 40


def preview_json(preview: Preview) -> dict[str, Any]:
    schedule = {"words": preview.schedule, "cron": preview.cron, "timezone": preview.timezone}
    return {
        "id": preview.id,
        "env": preview.env,
        "location": preview.location,
        "schedule": schedule | {"next": [time.isoformat() for time in preview.next]},
        "entities": list(map(_entity_json, preview.entities)),
    }


def _entity_json(shown: EntityPreview) -> dict[str, Any]:
    entity = shown.entity
    return {
        "name": entity.name,
        "table": str(entity.table),
        "level": entity.level,
        "location": shown.location,
        "loads": entity.loads,
        "load_column": entity.load_column or None,
        "merge": entity.merge if entity.format else None,
        "format": entity.format or None,
        "rows": shown.rows,
        "partitions": [{"load": each.load, "rows": each.rows} for each in shown.partitions],
        "masked": {name: mask.name for name, mask in shown.masks.items()},
        "columns": shown.columns,
        "sample": shown.sample,
    }


def preview_text(preview: Preview) -> str:
    head = [("Location", preview.location), ("Schedule", preview.schedule)]
    if preview.next:
        head += [("Next", f"{preview.next[0]:%a %Y-%m-%d %H:%M:%S} ({preview.timezone})")]
    about = terminal.titled(
        f"{preview.id}, in {preview.env}",
        terminal.aligned((terminal.dim(label), terminal.paint(text)) for label, text in head),
    )
    return terminal.paragraphs(about, *map(_entity_text, preview.entities))


def _entity_text(shown: EntityPreview) -> list[str]:
    entity, newest = shown.entity, shown.partitions[-_MOST_PARTITIONS:]
    facts = [("From", f"{entity.table} ({entity.level})"), ("To", shown.location), ("Loads", loads_words(entity))]
    facts += [("Files", f"{entity.format['type']}, {entity.merge}")] if entity.format else []
    facts += [("Masked", ", ".join(f"{name} ({mask.name})" for name, mask in shown.masks.items()) or "nothing")]
    partitions = terminal.aligned(
        ([_cell(each.load), f"{each.rows:,}"] for each in newest), [entity.load_column, "rows"]
    )
    earlier = len(shown.partitions) - len(newest)
    lines = [
        *terminal.aligned((terminal.dim(label), terminal.paint(text)) for label, text in facts),
        *terminal.titled(
            f"Partitions, after {earlier:,} others" if earlier else "Partitions", partitions if newest else []
        ),
        *terminal.titled(
            "Sample",
            terminal.aligned((list(map(_cell, row)) for row in shown.sample), shown.columns) if shown.sample else [],
        ),
    ]
    return [f"{terminal.bold(entity.name)}: {terminal.counted(shown.rows, 'row')}", *terminal.indented(lines)]


def loads_words(entity: Entity) -> str:
    if isinstance(entity.loads, tuple):
        return ", ".join(entity.loads)
    return f"sample, with probability {entity.probability}" if entity.loads == "sample" else entity.loads


def _cell(value: str | None) -> str:
    if value is None:
        return terminal.dim("NULL")
    return terminal.paint(terminal.clipped(value, _WIDEST_VALUE))


def folder_json(location: str, entries: Sequence[FolderEntry]) -> dict[str, Any]:
    return {"location": location, "entries": [entry._asdict() for entry in entries]}


def folder_text(location: str, entries: Sequence[FolderEntry]) -> str:
    """List the folders first, and then the files with their sizes."""
    width = max((len(f"{entry.size:,} bytes") for entry in entries), default=0)
    folders = [f"{'':{width}}  {entry.name}/" for entry in entries if entry.is_folder]
    files = [f"{f'{entry.size:,} bytes':>{width}}  {entry.name}" for entry in entries if not entry.is_folder]
    lines = [f"  {line}" for line in folders + files or ["Nothing is there."]]
    return "\n".join(map(terminal.printable, [location, *lines]))
