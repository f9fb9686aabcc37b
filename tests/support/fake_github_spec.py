"""Holds the fake GitHub, and its client, to GitHub's own OpenAPI description."""

import json
from functools import cache

from openapi_schema_validator import OAS30Validator

from tests.support.servers import TOOLS

DESCRIPTION = TOOLS / "openapi" / "api.github.com.json"
_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


@cache
def _description():
    return json.loads(DESCRIPTION.read_bytes())


def check_request(template, request):
    operation = _description()["paths"][template][request.method.lower()]
    parameters = {each["name"]: each for each in map(_resolved, operation.get("parameters", []))}
    for name, value in request.query.items():
        assert name in parameters, f"{template} takes no {name}"
        schema = parameters[name]["schema"]
        _validate(int(value) if schema.get("type") == "integer" else value, schema)
    if request.body is not None:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        assert request.body.keys() <= _resolved(schema)["properties"].keys(), f"{template} got {request.body}"
        _validate(request.body, schema)


def whole_reply(template, method, reply):
    """Blanks go in the required fields that the fake leaves out. What it does fill in must be described."""
    response = _resolved(_description()["paths"][template][method.lower()]["responses"][str(reply.status)])
    schema = response["content"]["application/json"]["schema"]
    body = _filled(reply.body, schema)
    _validate(body, schema)
    return reply._replace(body=body)


def _resolved(node):
    while "$ref" in node:
        _, _, section, name = node["$ref"].split("/")
        node = _description()["components"][section][name]
    return node


def _validate(value, schema):
    OAS30Validator({**schema, "components": _description()["components"]}).validate(value)


def _filled(value, schema):
    schema = _resolved(schema)
    if isinstance(value, list):
        return [_filled(item, schema["items"]) for item in value]
    if value is None and schema.get("nullable"):
        return _blank(schema)
    if not isinstance(value, dict):
        return value
    shapes = [schema, *map(_resolved, schema.get("anyOf", schema.get("oneOf", [])))]
    if any("allOf" in each for each in shapes):  # a ruleset's rule, which the fake gives whole
        return value
    shape = next((each for each in shapes if value.keys() <= each.get("properties", {}).keys()), None)
    assert shape, f"GitHub describes no {schema.get('title')} with {sorted(value)}"
    properties = shape.get("properties", {})
    blanks = {name: _blank(properties[name]) for name in shape.get("required", []) if name not in value}
    return blanks | {name: _filled(item, properties[name]) for name, item in value.items()}


def _blank(schema):
    schema = _resolved(schema)
    if schema.get("nullable"):
        return {} if "oneOf" in schema else None  # the validator takes no null for a choice
    if "enum" in schema:
        return schema["enum"][0]
    return _BLANKS[schema["type"]] if schema.get("type") in _BLANKS else _filled({}, schema)
