"""The conditions under which a release is approved: all of it, or none."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from reconciler.model.plans import Edit
from reconciler.model.pulls import PullRequest, Verdict
from reconciler.planning.policy import Policy, scopes_of


class Evidence(NamedTuple):
    pull: PullRequest
    verdicts: Sequence[Verdict]
    wrote_it: Callable[[str], bool]  # someone authored an edit in it that was not on dev
    still_holds: Callable[[str], bool]  # merging that commit gives what is being judged


class Judgement(NamedTuple):
    approvers: tuple[str, ...] = ()
    refusal: str = ""


def needs_pull_request(policy: Policy, edit: Edit) -> bool:
    return any(policy.approvers(s) is not None or policy.publishers(s) is not None for s in scopes_of(edit))


def judge_approval(
    policy: Policy,
    edits: Sequence[Edit],
    tainted: Collection[str],
    evidence: Evidence | None,
    marking: Collection[str] = (),
) -> Judgement:
    """Decide whether the reviews approve some edits, which start from the approved versions.

    `tainted` ids had an unapproved version on prod just before. `marking` are the projects whose masks the edits clear.
    They must approve, but have no say in who publishes.
    """
    clears = any(policy.approvers(project) is not None for project in marking)
    guarded = [edit for edit in edits if clears or needs_pull_request(policy, edit)]
    if evidence is None:
        return Judgement(refusal="it reached prod without a pull request" if guarded else "")
    scopes = sorted({scope for edit in edits for scope in scopes_of(edit)}, key=lambda scope: scope or "")
    objections = {each.reviewer: objection_to(each, evidence) for each in evidence.verdicts if each.approves}
    valid = {reviewer for reviewer, objection in objections.items() if not objection}

    def refusals() -> Iterator[str]:
        for scope in (*scopes, *sorted(set(marking).difference(scopes))):
            approvers, name = policy.approvers(scope), f"project {scope}" if scope else "the repo's settings"
            name += "" if scope in scopes else ", whose mask it clears,"
            for verdict in evidence.verdicts:
                if not verdict.approves and verdict.reviewer in (approvers or ()):
                    yield f"{verdict.reviewer} rejected it"
            if approvers is not None and approvers.isdisjoint(valid):
                yield _unreviewed(name, approvers, objections)
            publishers = policy.publishers(scope) if scope in scopes else None
            if publishers is not None and publishers.isdisjoint({evidence.pull.author, *valid}):
                needed = f"only {_either(publishers)} may publish in {name}, and none of them opened or approved it"
                notes = _uncounted({who: why for who, why in objections.items() if who in publishers})
                yield f"{needed} ({notes})" if notes else needed
        for edit in guarded:
            if edit.id in tainted or edit.old_id in tainted:
                yield f"its change to {edit.id} builds on a version that was never approved"

    if refusal := "; ".join(dict.fromkeys(refusals())):
        return Judgement(refusal=refusal)
    return Judgement(tuple(sorted(valid)))


def disqualification(person: str, evidence: Evidence) -> str:
    """Say why no approval by this person can count, if that is so."""
    if person == evidence.pull.author:
        return "they opened the pull request"
    return "they wrote part of the change" if evidence.wrote_it(person) else ""


def objection_to(verdict: Verdict, evidence: Evidence) -> str:
    if objection := disqualification(verdict.reviewer, evidence) or verdict.void:
        return objection
    if verdict.commit is None or not evidence.still_holds(verdict.commit):
        return "the definitions were edited after it"
    return ""


def _unreviewed(name: str, approvers: frozenset[str], objections: dict[str, str]) -> str:
    notes = _uncounted(
        {who: why if who in approvers else "they may not approve this" for who, why in objections.items()}
    )
    needed = f"{name} needs an approval from {_either(approvers)}"
    return f"{needed} ({notes})" if notes else f"{needed}, and has no review"


def _uncounted(objections: dict[str, str]) -> str:
    return "; ".join(f"{who}'s approval does not count: {why}" for who, why in sorted(objections.items()))


def _either(people: frozenset[str]) -> str:
    return " or ".join(sorted(people)) or "someone, but nobody is listed"
