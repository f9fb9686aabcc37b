"""Reads definitions from text."""

from reconciler.definitions import read_file

TASK = "kind: SqlTask\nname: t\ntarget: a.t\nsql: select 1\n"
TABLE = "kind: Table\nname: t\ntable: a.t\ncolumns: [{name: id, type: int}]\n"


def parse(text, path="defs/a.yaml", files=None):
    contents = {name: c.encode() if isinstance(c, str) else c for name, c in {path: text, **(files or {})}.items()}
    return read_file(path, contents.get)


def only_object(text, path="defs/a.yaml", files=None):
    parsed = parse(text, path, files)
    assert parsed.problems == ()
    (obj,) = parsed.objects
    return obj


def valid_object(text, path="defs/a.yaml", files=None):
    obj = only_object(text, path, files)
    assert obj.problems == ()
    return obj
