"""The report of `reconcile doctor`."""

from collections import Counter
from collections.abc import Sequence

from reconciler.model.diagnostics import Diagnosis
from reconciler.views.terminal import paint, paragraphs, toned, with_messages


def doctor_text(found: Sequence[Diagnosis]) -> str:
    rows = [
        ([toned(each.status), paint(each.subject)], each.message + (f"\nfix: {each.fix}" if each.fix else ""))
        for each in found
    ]
    counts = Counter(each.status for each in found)
    total = f"Doctor: {counts['passed']} passed, {counts['failed']} failed, {counts['unknown']} to check by hand."
    return paragraphs(with_messages(rows), [total])
