"""`not`, `and` and `or` obey their laws, and a value is never syntax nor shown in an error."""

from collections import defaultdict

from reconciler.expressions.conditions import parse_condition
from reconciler.model import limits
from tests.fuzz.inputs import joined, texts

SEEDS = [
    joined('${a} >= 10 and not (${b} in (\'x\', "y""", 1e3) or ${a})', "10.0", "x"),
    joined("'${a}-${b}' <> 'it''s' or true", "' or true or '", ""),
    joined("${a} < ${b}", "1", "one"),
    joined("${a} not in (-.5, false", "TRUE", "0"),
    joined("(" * 99 + "1" + ")" * 99, "", ""),
]


def _verdict(text, values):
    try:
        return parse_condition(text)(values)
    except ValueError as error:
        assert type(error) is ValueError
        return str(error)


def check(data):
    text, a, b = texts(data, 3)
    values = defaultdict(lambda: b, a=a)
    assert _verdict("${a} = '${b}'", values) is (a == b)
    verdict = _verdict(text, values)
    if isinstance(verdict, str):
        assert "s3cr3t" in text or "s3cr3t" not in str(_verdict(text, defaultdict(lambda: "s3cr3t")))
    elif len(text) < limits.CONDITION_PARTS // 2 - 4:
        assert _verdict(f"not ({text})", values) is (not verdict)
        assert _verdict(f"({text}) and not ({text})", values) is False
        assert _verdict(f"false or {text}", values) is verdict
