"""A pull request's one comment: the plan, and below it its rehearsal. Each command keeps the other's part."""

from collections.abc import Callable

from reconciler.forges.protocol import Forbidden, Forge
from reconciler.model.plans import Plan
from reconciler.model.rehearsals import Rehearsal
from reconciler.views.markdown import plan_markdown
from reconciler.views.rehearsal import rehearsal_markdown

MARKER = "<!-- reconcile plan -->"
_SECTION = "\n\n<!-- reconcile rehearsal "  # users' text never starts a line
_OUT_OF_DATE = "### Rehearsal: out of date\n\nThe change is no longer the one that was rehearsed. Rehearse it again."


def update_plan_comment(forge: Forge, number: int, plan: Plan) -> None:
    _, has_section, rest = (forge.comment(number, MARKER) or "").partition(_SECTION)
    section = has_section + rest
    if section and not section.startswith(_heading(plan.digest)):
        section = f"{_heading('outdated')}\n{_OUT_OF_DATE}"
    forge.keep_comment(number, MARKER, _plan_part(forge, plan) + section)


def update_rehearsal_comment(
    forge: Forge, number: int, commit: str, plan: Plan, rehearsal: Rehearsal, tell: Callable[[str], None]
) -> None:
    if forge.pull(number).head != commit:  # asked anew, since a rehearsal takes a while
        tell("warning: the rehearsal is not on the pull request, which has a newer commit")
        return
    above = (forge.comment(number, MARKER) or "").partition(_SECTION)[0]
    if plan.digest not in above or len(above) > forge.comment_limit - _section_room(forge):
        above = _plan_part(forge, plan)
    heading = f"{_heading(plan.digest)}\n"
    section = heading + rehearsal_markdown(rehearsal, _section_room(forge) - len(heading))
    try:
        forge.keep_comment(number, MARKER, above + section)
    except Forbidden as error:
        tell(f"warning: the rehearsal is not on the pull request, as this token may only read: {error.message}")


def _heading(digest: str) -> str:
    return f"{_SECTION}{digest} -->"


def _plan_part(forge: Forge, plan: Plan) -> str:
    return f"{MARKER}\n{plan_markdown(plan, forge.comment_limit - _section_room(forge) - len(MARKER) - 1)}"


def _section_room(forge: Forge) -> int:
    """Return the room that is always left for the rehearsal, so that neither part has to shorten the other."""
    return forge.comment_limit // 4
