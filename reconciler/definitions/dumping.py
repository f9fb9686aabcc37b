"""Writes a definition as a person would."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import yaml

_BLOCK_KEYS = ("sql",)
# A literal block has no escapes, so it cannot hold these.
_NEEDS_ESCAPES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def choose_scalar_style(self) -> Any:
        # PyYAML would give up the block over a tab or a space at the end of a line, and SQL is full of those.
        event: Any = self.event
        style = super().choose_scalar_style()
        return "|" if event.style == "|" else style

    def determine_block_hints(self, text: str) -> Any:
        hints = super().determine_block_hints(text)
        return f"{self.best_indent}{hints}" if text.startswith("\t") else hints


def dump_definition(document: Mapping[str, Any]) -> str:
    """Return YAML that reads back to the same values, with the keys in the given order. None leaves a key out."""
    text: str = yaml.serialize(_node(document, "", 0), Dumper=_Dumper, allow_unicode=True, width=sys.maxsize)
    return text


def _node(value: Any, key: str, depth: int) -> yaml.Node:
    if isinstance(value, Mapping):
        pairs = [(_scalar(name), _node(child, name, depth + 1)) for name, child in value.items() if child is not None]
        children = [child for _, child in pairs]
        is_flat = depth > 1 or all(isinstance(child, yaml.ScalarNode) for child in children)
        return yaml.MappingNode(
            "tag:yaml.org,2002:map", pairs, flow_style=depth > 0 and is_flat and _fit_a_line(children)
        )
    if isinstance(value, (list, tuple)):
        items = [_node(item, "", depth + 1) for item in value]
        is_flat = not any(isinstance(item, yaml.MappingNode) for item in items)
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=is_flat and _fit_a_line(items))
    is_block = isinstance(value, str) and (key in _BLOCK_KEYS or (depth == 1 and "\n" in value))
    if is_block and value.strip() and not _NEEDS_ESCAPES.search(value):
        return yaml.ScalarNode("tag:yaml.org,2002:str", value, style="|")
    return _scalar(value)


def _scalar(value: Any) -> yaml.Node:
    node: Any = yaml.representer.SafeRepresenter().represent_data(value)
    if isinstance(value, str) and ("\n" in value or "'" in value or _NEEDS_ESCAPES.search(value)):
        node.style = '"'
    return yaml.ScalarNode(node.tag, node.value, style=node.style)


def _fit_a_line(nodes: list[yaml.Node]) -> bool:
    return all(
        node.style != "|" if isinstance(node, yaml.ScalarNode) else getattr(node, "flow_style", 0) for node in nodes
    )
