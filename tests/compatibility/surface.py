"""What programs and repos may rely on: names, each with its traits. A later release has all of an earlier one's."""

import json
import re
import tomllib
from collections import defaultdict
from pathlib import Path

import click
import msgspec
import yaml

from reconciler.cli import main
from reconciler.definitions import json_schema, kind_names
from reconciler.engines.base.state_tables import RelationRecord
from reconciler.forges.local.store import StoredPull
from reconciler.ledger import ledger
from reconciler.model.operations import LoadResult
from reconciler.running.airflow.manifest import Manifest
from reconciler.serving.timetable import Cursor
from reconciler.transfer.streams.sync import StreamCheckpoint
from reconciler.web.app import create_app
from reconciler.web.guards import Access

ROOT = Path(__file__).parents[2]
_STORED = {
    "ledger.json": ledger.Header,
    "ledger/live": ledger.Head,
    "ledger/versions": ledger.Published,
    "ledger/approved": ledger.Waiting,
    "ledger/unapproved": ledger.Unapproved,
    "ledger/releases": ledger.ReleaseRecord,
    "pulls": StoredPull,
    "relations": RelationRecord,
    "loads": LoadResult,
    "mark": StreamCheckpoint,
    "cursor": Cursor,
    "airflow": Manifest,
}


def surface():
    promises = [*_commands(main, "reconcile"), *_routes(), *_names(), *_workflows()]
    for kind in kind_names():
        promises += _keys(json_schema(kind), kind, {})
    for name, shape in _STORED.items():
        schema = msgspec.json.schema(shape)
        promises += _keys(schema, f"stored {name}", schema["$defs"])
    traits = defaultdict(set)
    for name, trait in promises:
        traits[name].add(trait)
    return {name: sorted(traits[name]) for name in sorted(traits)}


def broken(promised, kept):
    return [
        f"{name}: {trait}" for name, traits in promised.items() for trait in traits if trait not in kept.get(name, ())
    ]


def unannounced(breaks, changelog):
    """The breaks that no "Changes to the public surface" section lists as "- `BREAK`: what to do"."""
    sections = re.findall(r"^### Changes to the public surface\n(.*?)(?=^#|\Z)", changelog, re.MULTILINE | re.DOTALL)
    announced = re.findall(r"^- `([^`]+)`: \S", "".join(sections), re.MULTILINE)
    return [each for each in breaks if each not in announced]


def _commands(command, path):
    yield path, "command"
    arguments = (each for each in command.params if isinstance(each, click.Argument))
    named = [(f"argument {place}", each) for place, each in enumerate(arguments, 1)]
    options = (each for each in command.params if isinstance(each, click.Option))
    named += [(flag, each) for each in options for flag in (*each.opts, *each.secondary_opts)]
    for name, each in named:
        about = each.to_info_dict()
        traits = ["takes no value" if about.get("is_flag") else f"takes {each.nargs}".replace("-1", "many")]
        traits += [json.dumps(choice) for choice in about["type"].get("choices", ())]
        traits += ["repeats"] * each.multiple + ["optional"] * (not each.required)
        if isinstance(about["default"], str | int | float) and about["default"]:
            traits.append(f"default {json.dumps(about['default'])}")
        yield from ((f"{path} {name}", trait) for trait in traits)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _keys(schema, path, definitions):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | {k: v for k, v in schema.items() if k != "$ref"}
    types = schema.get("type", [])
    yield from ((path, each) for each in ([types] if isinstance(types, str) else types))
    yield from ((path, json.dumps(each)) for each in schema.get("enum", ()))
    if "default" in schema:  # a stored object leaves its defaults out, and so does its digest
        yield path, f"default {json.dumps(schema['default'])}"
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}", "key"
        if key not in schema.get("required", ()):
            yield f"{path}.{key}", "optional"
        yield from _keys(inner, f"{path}.{key}", definitions)
    inside = [("[]", schema.get("items")), (".*", schema.get("additionalProperties"))]
    inside += [(f"[{place}]", each) for place, each in enumerate(schema.get("prefixItems", ()))]
    inside += [("", each) for each in schema.get("anyOf", ())]
    for case in schema.get("allOf", ()):
        condition = case["if"]["properties"]["type"]
        inside += [(f"({type})", case["then"]) for type in condition.get("enum", [condition.get("const")])]
    for step, inner in inside:
        if isinstance(inner, dict):
            yield from _keys(inner, path + step, definitions)


def _routes():
    for rule in create_app(ROOT / "examples/repo", Access("127.0.0.1")).url_map.iter_rules():
        path = re.sub(r"<.*?>", "*", rule.rule)
        yield from ((f"route {path}", method) for method in rule.methods - {"HEAD", "OPTIONS"})


def _names():
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "reconciler").rglob("*.py"))
    yield from (("variables", name) for name in re.findall(r'"(RECONCILE_[A-Z_]*[A-Z])"', source))
    yield from (("entry point groups", name) for name in re.findall(r'"(reconcile\.(?:engines|forges))"', source))
    yield from (("markers in comments", text) for text in re.findall(r"<!-- reconcile[ :]\w+", source))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (("extras", name) for name in project["optional-dependencies"] if name not in ("dev", "fuzz"))
    yield from (("hooks", hook["id"]) for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text()))


def _workflows():
    for file in (ROOT / ".github/workflows").glob("*.yml"):
        call = yaml.load(file.read_text(), yaml.BaseLoader)["on"].get("workflow_call", {})
        yield from ((f"workflow {file.name}", name) for part in call.values() for name in part)
