"""Gets the RepoState of a commit, or of what is live, by starting from the nearest stored one."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct

from reconciler.git.commits import FileEdits
from reconciler.git.repository import TreeEntry
from reconciler.git.sharded_map import subtree
from reconciler.git.trees import CommitTree, WorkingTree
from reconciler.index import cache
from reconciler.index.graph import Graph, GraphMaps
from reconciler.index.sources import SourceMaps, Sources
from reconciler.index.workspace import Workspace
from reconciler.ledger.ledger import Ledger
from reconciler.planning.edits import meaningful

_NAME = "objects"
_WORTH_KEEPING = 50  # objects analysed on the way


class _About(Struct):
    commit: str  # of the sources
    paths: tuple[str, ...]
    differing: tuple[str, ...] = ()  # ids whose facts are those of another version than the sources have
    of_live: bool = False


class IndexedTree(NamedTuple):
    """A tree's definitions, and their analysis."""

    sources: Sources
    snapshot: Graph


def no_sources(workspace: Workspace) -> Sources:
    return Sources(SourceMaps.stored_in(), workspace.tree(None))


def state_at(workspace: Workspace, commit: str | None, known: IndexedTree | None = None) -> IndexedTree:
    """Return a commit's state. `known` is one that was read before, and is the answer if it is of this commit."""
    if known and known.sources.history.commit == commit:
        return known
    git, target = workspace.git, workspace.tree(commit)
    stored = [each for each in cache.entries(workspace, _NAME, _About) if commit and git.resolve(each[0].commit)]
    if len(stored) > 1:
        stored.sort(key=lambda each: len(each[0].differing) + len(target.changes_since(workspace.tree(each[0].commit))))
    sources, maps, stale = no_sources(workspace), GraphMaps.stored_in(), set[str]()
    if stored:
        about, tree = stored[0]
        source_maps = SourceMaps.stored_in(git, subtree(git, tree, "sources"))
        sources = Sources(source_maps, workspace.tree(about.commit), about.paths)
        maps, stale = GraphMaps.stored_in(git, subtree(git, tree, "graph")), set(about.differing)
    versions = {id: edit.after for id, edit in meaningful(sources.move_to(target)).items()}
    versions |= {id: sources.object(id) for id in sorted(stale - versions.keys())}
    snapshot = Graph(maps, sources.object).with_edits(versions)
    if commit and (not stored or len(snapshot.touched) > _WORTH_KEEPING):
        cache.keep_here(workspace, _NAME, _About(commit, sources.paths), _files(sources, snapshot))
    return IndexedTree(sources, snapshot)


def moved(state: IndexedTree, tree: CommitTree | WorkingTree) -> IndexedTree:
    """Return the state of another tree, reading and analysing only what differs."""
    sources, edits = state.sources.moved(tree)
    return IndexedTree(sources, state.snapshot.with_edits({id: edit.after for id, edit in meaningful(edits).items()}))


def working_state(workspace: Workspace) -> IndexedTree:
    tree = workspace.working_tree()
    return moved(state_at(workspace, tree.commit), tree)


def live_state(workspace: Workspace, ledger: Ledger) -> Graph:
    """Return what is live. The objects come from the ledger's own records; the index only saves analysing them."""
    git = workspace.git
    for about, tree in cache.entries(workspace, _NAME, _About):
        if about.of_live and ledger.commit:
            maps = GraphMaps.stored_in(git, subtree(git, tree, "graph"))
            changed = ledger.heads.keys_changed_since(subtree(git, tree, "live"))
            return Graph(maps, ledger.live).with_edits({id: ledger.live(id) for id in sorted(changed)})
    return Graph.of(obj for id in ledger.live_ids() if (obj := ledger.live(id)))


def index_for_ledger(
    workspace: Workspace, ledger: Ledger, merged: Sources, live: Graph, differing: Collection[str]
) -> dict[str, TreeEntry]:
    about = _About(ledger.header.examined, merged.paths, tuple(sorted(differing)), of_live=True)
    files = {**_files(merged, live), **ledger.heads.file_edits("live")}
    return {f"{cache.LEDGER_FOLDER}/{_NAME}": cache.pack(workspace, about, files)}


def _files(sources: Sources, snapshot: Graph) -> FileEdits:
    return {**cache.files_of("sources", sources.maps), **cache.files_of("graph", snapshot.maps)}
