"""The masks that a definition sets on its columns. `model.marks` carries them downstream."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from reconciler.language.sql import column_name
from reconciler.model.facts import UNMASKED, Mark, Marks, Need, Offer
from reconciler.model.findings import Fault
from reconciler.model.hashing import short_hash
from reconciler.model.keys import MASKING, TABLE, UNMASKING, name_in, without_catalog
from reconciler.model.masks import BUILT_IN, Mask, mask_named

if TYPE_CHECKING:
    from reconciler.kinds.common.draft import Draft


def note_masks(draft: "Draft") -> None:
    """For any kind: those under `columns` are on the tables that it writes."""
    for key in [key for key in draft.needs if key.startswith(TABLE) and key != without_catalog(key)]:
        draft.need(without_catalog(key), Need("fine"))  # naming the catalog too is no way around a mask
    notes = draft.spec.get("columns")
    if isinstance(notes, list):
        for key in [key for key, offer in draft.provides.items() if offer.dialect or (offer.exit and not offer.value)]:
            set_masks(draft, key, notes, "columns")


def set_masks(draft: "Draft", key: str, notes: Iterable[Any], field: str) -> None:
    offer, masks = draft.provides[key], {}
    for position, note in enumerate(notes):
        if isinstance(note, dict) and (rule := note.get("mask")):
            name = column_name(note["name"], offer.dialect or "duckdb").lower()
            masks[name] = Mark(rule, draft.obj.project or "", f"{name_in(key)}.{name}")
            if rule == UNMASKED:
                draft.provides[UNMASKING] = Offer(value=True)
            else:
                defined = need_mask(draft, rule, f"{field}.{position}.mask")
                masks[name] = masks[name]._replace(version=short_hash(defined), keeps_part=defined.keeps_part)
                draft.provides.setdefault(MASKING, Offer(value=f"{masks[name].project}/{masks[name].origin}"))
    if masks:
        draft.provides[key] = replace(offer, masks=offer.masks | masks)


def unseen_marks(draft: "Draft") -> Marks:
    """For SQL that may read any table. One of the repo's masks stands for all."""
    project, _, origin = (draft.setting(MASKING) or "").partition("/")
    return (Mark("nullify", project, origin, draft.obj.id),) if origin else ()


def need_mask(draft: "Draft", rule: str, field: str) -> Mask:
    """A rule that is not defined is a fault, and until that is seen it hides all."""
    fix = f"use one of {', '.join(BUILT_IN)}, or define a Mask of that name"
    unmet = Fault("unknown-reference", f"{draft.obj.id} uses the mask {rule!r}, and there is none", fix, field=field)
    return mask_named(rule, lambda key: draft.required_setting(key, Need(field=field), unmet))
