"""Records the masks that a definition sets on its columns. Lineage then carries their marks downstream."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from reconciler.model import facts
from reconciler.model.diagnostics import Fault
from reconciler.model.masks import BUILT_IN, Mask, mask_named
from reconciler.model.objects import short_hash
from reconciler.sql.dialects import EMBEDDED_DIALECT
from reconciler.sql.names import column_name

if TYPE_CHECKING:
    from reconciler.kinds.common.facts_builder import FactsBuilder

_FILE_FIELDS = ("steps", "sql")  # by which a Pipeline and a script write files


def record_masks(builder: "FactsBuilder") -> None:
    """Put the masks under `columns` on every table that the object writes."""
    for key in [key for key in builder.needs if key.startswith(facts.TABLE) and key != facts.without_catalog(key)]:
        builder.need(
            facts.without_catalog(key), facts.Dependency("fine")
        )  # naming the catalog too is no way around a mask
    notes = builder.spec.get("columns")
    if isinstance(notes, list):
        for key in [
            key for key, provision in builder.provides.items() if provision.dialect or (provision.exit in _FILE_FIELDS)
        ]:
            set_masks(builder, key, notes, "columns")


def set_masks(builder: "FactsBuilder", key: str, notes: Iterable[Any], field: str) -> None:
    provision, masks = builder.provides[key], {}
    for position, note in enumerate(notes):
        if isinstance(note, dict) and (rule := note.get("mask")):
            name = column_name(note["name"], provision.dialect or EMBEDDED_DIALECT).lower()
            masks[name] = facts.Mark(rule, builder.obj.project or "", f"{facts.name_in(key)}.{name}")
            if rule == facts.UNMASKED:
                builder.provides[facts.UNMASKING] = facts.Provision(value=True)
            else:
                defined = need_mask(builder, rule, f"{field}.{position}.mask")
                masks[name] = masks[name]._replace(version=short_hash(defined), keeps_part=defined.keeps_part)
                builder.provides.setdefault(
                    facts.MASKING, facts.Provision(value=f"{masks[name].project}/{masks[name].origin}")
                )
    if masks:
        builder.provides[key] = replace(provision, masks=provision.masks | masks)


def masked_in(notes: Iterable[Any], dialect: str) -> tuple[str, ...]:
    """Return the names, in lower case, of the entries under `columns` that set a mask."""
    masked = (note["name"] for note in notes if note.get("mask", facts.UNMASKED) != facts.UNMASKED)
    return tuple(column_name(name, dialect).lower() for name in masked)


def missing_mask_faults(outputs: Sequence[facts.Provision], field: str) -> Iterator[Fault]:
    """Report each mask on a column that none of the outputs has, since the column that was meant would stay clear."""
    if outputs and not any(each.open or each.columns is None for each in outputs):
        for name, mark in outputs[0].masks.items():
            if mark.rule != facts.UNMASKED and not any(each.columns_named(name) for each in outputs):
                message = f"`{field}` masks the column {name}, and the steps give no column of that name"
                yield Fault("broken-column", message, "correct the name, or remove the mask", field=field, near=name)


def unseen_marks(builder: "FactsBuilder") -> facts.Marks:
    """Return the mark for SQL that may read any table. One of the repo's masks stands for all of them."""
    project, _, origin = (builder.setting(facts.MASKING) or "").partition("/")
    return (facts.Mark("nullify", project, origin, builder.obj.id),) if origin else ()


def need_mask(builder: "FactsBuilder", rule: str, field: str) -> Mask:
    """Return the mask of that name, and depend on it. An undefined one is an error, and hides everything meanwhile."""
    fix = f"use one of {', '.join(BUILT_IN)}, or define a Mask of that name"
    unmet = Fault("unknown-reference", f"{builder.obj.id} uses the mask {rule!r}, and there is none", fix, field=field)
    return mask_named(rule, lambda key: builder.required_setting(key, facts.Dependency(field=field), unmet))
