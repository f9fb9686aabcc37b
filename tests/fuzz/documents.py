"""A definition file never raises, its faults have a place and a fix, and its trees are those that PyYAML builds."""

import yaml

from reconciler.definitions import read_file
from reconciler.definitions.yaml_tree import YamlNode, documents

SEEDS = [
    b"kind: Table\nname: t\ntable: raw.t\ncolumns:\n- &c {name: id, type: int}\n- {<<: *c, name: 'b'}\n",
    b"kind: SqlTask\nname: s\ntarget: m.s\nsql_file: s.sql\nschedule: '@daily'\n",
    b"--- {kind: Variable, name: v, value: 1}\n--- {kind: Rule, name: r, freeze: {days: [fri]}}",
    b'\xef\xbb\xbfa: &a [1, "\\u00e9"]\r\nb: *a\r\n? c\r\n: |\r\n  text\r\n',
    b"a: !!python/name:os.system\n\tb: [",
]


def check(data):
    parsed = read_file("defs/a.yaml", {"defs/a.yaml": data, "defs/s.sql": b"select 1"}.get)
    for problem in (*parsed.problems, *(each for obj in parsed.objects for each in obj.problems)):
        assert problem.fix and problem.file == "defs/a.yaml" and problem.line >= 1
    if b"<<" in data or any(problem.code == "invalid-yaml" for problem in parsed.problems):
        return
    text = data.decode("utf-8-sig")
    ours = [each.plain() for each in documents(text) if isinstance(each, YamlNode)]
    try:
        theirs = list(yaml.load_all(text, yaml.CBaseLoader))
    except yaml.composer.ComposerError:  # it refuses an anchor's name twice, which YAML allows
        return
    assert [each for each in ours if not isinstance(each, str)] == [e for e in theirs if not isinstance(e, str)]
