"""Graph walks. None recurses, since a chain of tasks may be 10,000 deep."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Item = TypeVar("Item", bound=Hashable)


def reachable(starts: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """Return the starts, and every node that can be reached from them."""
    seen = set(starts)
    todo = list(seen)
    while todo:
        for node in following(todo.pop()):
            if node not in seen:
                seen.add(node)
                todo.append(node)
    return seen


def shortest_path(start: Node, goal: Node, following: Callable[[Node], Iterable[Node]]) -> list[Node] | None:
    """Return a shortest path of at least one step, with both its ends, or None."""
    came_from: dict[Node, Node] = {}
    todo = deque([start])
    while todo:
        here = todo.popleft()
        for node in following(here):
            if node == goal:
                path = [goal, here]
                while path[-1] != start:
                    path.append(came_from[path[-1]])
                return path[::-1]
            if node not in came_from and node != start:
                came_from[node] = here
                todo.append(node)
    return None


def strong_components(starts: Iterable[Node], following: Callable[[Node], Iterable[Node]]) -> Iterator[list[Node]]:
    """Yield the strongly connected components (Tarjan), each after every component that it leads to."""
    order: dict[Node, int] = {}
    lowest: dict[Node, int] = {}  # only for nodes whose component is still open
    opened: list[Node] = []
    path: list[tuple[Node, Iterator[Node], int]] = []

    def enter(node: Node) -> None:
        order[node] = lowest[node] = len(order)
        path.append((node, iter(following(node)), len(opened)))
        opened.append(node)

    for start in starts:
        if start not in order:
            enter(start)
        while path:
            here, rest, position = path[-1]
            for node in rest:
                if node not in order:
                    enter(node)
                    break
                if node in lowest:
                    lowest[here] = min(lowest[here], order[node])
            else:
                path.pop()
                if lowest[here] < order[here]:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[here])
                    continue
                members = opened[position:]
                del opened[position:]
                for member in members:
                    del lowest[member]
                yield members


def memoized_closure(
    visit: Callable[[Node], tuple[Iterable[Item], Iterable[Node]]],
) -> Callable[[Node], frozenset[Item]]:
    """Return a memoised function that gives the items of all the nodes that a node reaches.

    `visit` gives one node's items and its successors. It is called once for each node.
    """
    known: dict[Node, frozenset[Item]] = {}
    opened: dict[Node, tuple[Iterable[Item], list[Node]]] = {}

    def unknown_after(node: Node) -> list[Node]:
        items, following = visit(node)
        opened[node] = items, list(following)
        return [each for each in opened[node][1] if each not in known]

    def gathered(start: Node) -> frozenset[Item]:
        for members in strong_components([start], unknown_after) if start not in known else ():
            visits = [opened.pop(member) for member in members]
            further = (known[each] for _, following in visits for each in following if each in known)
            known.update(dict.fromkeys(members, frozenset[Item]().union(*(items for items, _ in visits), *further)))
        return known[start]

    return gathered
