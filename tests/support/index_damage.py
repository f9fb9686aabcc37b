"""Ways in which the stored index and checkpoints go wrong. Each lasts for one `with` block."""

import re
from contextlib import contextmanager

from reconciler.git.commits import write_commit
from reconciler.git.repository import Git

LEDGER = "refs/heads/reconcile/ledger"
LOCAL = "refs/reconcile-cache"
_TURNED = bytes.maketrans(b"0123456789abcdef", b"123456789abcdef0")


def cache_refs(team):
    return dict(
        line.split()
        for line in team.git("for-each-ref", "--format=%(refname) %(objectname)", LOCAL, LEDGER).splitlines()
    )


@contextmanager
def refs_kept(team):
    before = cache_refs(team)
    yield
    updates = [f"update {ref} {commit}\n" for ref, commit in before.items()]
    deletions = [f"delete {ref}\n" for ref in cache_refs(team).keys() - before.keys()]
    Git(team.path).run("update-ref", "--stdin", stdin="".join(updates + deletions).encode())


def stored_files(team, ref):
    """Blob ids by path."""
    lines = team.git("ls-tree", "-r", ref, *(["index"] if ref == LEDGER else [])).splitlines()
    return {line.split()[3]: line.split()[2] for line in lines}


def rewrite(team, change, where=(LOCAL, LEDGER)):
    """`change` gives a file's new content, or None to remove it, from its path and its content."""
    git = Git(team.path)
    for ref, commit in cache_refs(team).items():
        if ref.startswith(where):
            edits = {path: change(path, git.read(blob)) for path, blob in stored_files(team, ref).items()}
            git.run("update-ref", ref, write_commit(git, [commit], edits, "Damage"))


def missing(path, content):
    return None


def garbage(path, content):
    return b"\xff\x00 not JSON"


def garbage_under_a_sound_stamp(path, content):
    return content if path.endswith("stamp.json") else content[: len(content) // 2]


def one_folder_removed(path, content):
    return None if "/users/" in path or "turns/" in path else content


def changed_values(path, content):
    """Still JSON of the right types: other columns, and other digests."""
    if path.endswith("stamp.json"):
        return content
    return re.sub(rb"[0-9a-f]{12,}", lambda found: found[0].translate(_TURNED), content.replace(b'"a"', b'"z"'))


def changed_stamp(path, content):
    return re.sub(rb'"differing":\[.*?\]', b'"differing":[]', content).replace(b'"defs"', b'"other"')


DAMAGES = [missing, garbage, garbage_under_a_sound_stamp, one_folder_removed, changed_values, changed_stamp]


@contextmanager
def objects_lost(team, chosen):
    """Needs loose objects: see `keep_objects_loose`. `chosen` picks among the blobs of facts and of checkpoints."""
    files = [stored_files(team, ref) for ref in cache_refs(team)]
    blobs = sorted({blob for each in files for path, blob in each.items() if "graph/" in path or "turns/" in path})
    places = [team.path / ".git/objects" / blob[:2] / blob[2:] for blob in chosen(blobs)]
    lost = {place: place.read_bytes() for place in places}
    for place in lost:
        place.unlink()
    yield
    for place, content in lost.items():
        if not place.exists():
            place.write_bytes(content)


def keep_objects_loose(team):
    team.git("config", "fastimport.unpackLimit", "1000000")
