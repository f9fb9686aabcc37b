"""Reads GitHub's merge queue from git, where each queued pull request has a temporary branch."""

import re

from reconciler.git.refs import HEADS, SharedRefs


def queued_commits(refs: SharedRefs, base: str) -> dict[str, int]:
    """Map each commit that the queue may move `base` to, to the number of the last pull request in it."""
    folder = f"{HEADS}gh-readonly-queue/{base}/"
    refs.refresh(f"{folder}*")
    listed = refs.git.run("for-each-ref", "--format=%(objectname) %(refname)", refs.local_name(folder))
    entries = re.findall(rf"^(\w+) {re.escape(refs.local_name(folder))}pr-(\d+)-[0-9a-f]+$", listed, re.MULTILINE)
    return {commit: int(number) for commit, number in entries}
