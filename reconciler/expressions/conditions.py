"""The conditions of `when`. They are parsed before any value is known, so a value is never syntax.

either     = both ("or" both)*
both       = negation ("and" negation)*
negation   = "not" negation | "(" either ")" | comparison
comparison = operand [("=" | "==" | "!=" | "<>" | "<" | "<=" | ">" | ">=") operand | ["not"] "in" "(" operands ")"]
operand    = "${" name "}" | number | "true" | "false" | text in single or double quotes, which may hold ${name}
"""

import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from reconciler.expressions.parameters import PLACEHOLDER
from reconciler.model import limits

Condition = Callable[[Mapping[str, str]], bool]
"""Takes a value for every name. Raises ValueError for values that cannot be compared, and does not repeat them."""

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?")
_TOKEN = re.compile(rf"""'(?:[^']|'')*'|"(?:[^"]|"")*"|\$\{{[^{{}}]*\}}|{_NUMBER.pattern}|\w+|[=!<>]=|<>|\S""")
_EQUALITIES = {"=": operator.eq, "==": operator.eq, "!=": operator.ne, "<>": operator.ne}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    **_EQUALITIES,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False, "": False}


class _Operand(NamedTuple):
    text: str
    quoted: bool = False

    def value(self, values: Mapping[str, str]) -> str | Decimal:
        text = PLACEHOLDER.sub(lambda found: values[found[1]], self.text)
        if self.quoted:
            return text
        return Decimal(text) if _NUMBER.fullmatch(text) else text.lower() if text.lower() in _TRUTHS else text


def parse_condition(text: str) -> Condition:
    tokens = _TOKEN.findall(text)
    if len(tokens) > limits.CONDITION_PARTS:
        raise ValueError(f"the condition has more than {limits.CONDITION_PARTS} parts")
    parser = _Parser(tokens)
    condition = parser.either()
    if tokens:
        raise parser.unexpected("`and`, `or` or the end")
    return condition


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens

    def either(self) -> Condition:
        parts = [self._both()]
        while self._take("or"):
            parts.append(self._both())
        return lambda values: any(part(values) for part in parts)

    def unexpected(self, wanted: str) -> ValueError:
        return ValueError(
            f"the condition has {repr(self._tokens[0]) if self._tokens else 'nothing'} where {wanted} belongs"
        )

    def _both(self) -> Condition:
        parts = [self._negation()]
        while self._take("and"):
            parts.append(self._negation())
        return lambda values: all(part(values) for part in parts)

    def _negation(self) -> Condition:
        if self._take("not"):
            negated = self._negation()
            return lambda values: not negated(values)
        if self._take("("):
            inner = self.either()
            self._expect(")")
            return inner
        return self._comparison()

    def _comparison(self) -> Condition:
        left = self._operand()
        if sign := self._take(*_COMPARISONS):
            right = self._operand()
            return lambda values: _compare(left, sign, right, values)
        word = self._take("not", "in")
        if not word:
            return lambda values: _truth(left, values)
        if word == "not":
            self._expect("in")
        self._expect("(")
        listed = [self._operand()]
        while self._take(","):
            listed.append(self._operand())
        self._expect(")")
        return lambda values: any(_compare(left, "=", each, values) for each in listed) == (word == "in")

    def _operand(self) -> _Operand:
        token = self._tokens[0] if self._tokens else ""
        if len(token) > 1 and token[0] in "'\"":
            return _Operand(self._tokens.pop(0)[1:-1].replace(token[0] * 2, token[0]), quoted=True)
        if PLACEHOLDER.fullmatch(token) or _NUMBER.fullmatch(token) or token.lower() in ("true", "false"):
            return _Operand(self._tokens.pop(0))
        raise self.unexpected("a ${name}, a number or quoted text")

    def _take(self, *words: str) -> str:
        return self._tokens.pop(0).lower() if self._tokens and self._tokens[0].lower() in words else ""

    def _expect(self, word: str) -> None:
        if not self._take(word):
            raise self.unexpected(f"`{word}`")


def _compare(left: _Operand, sign: str, right: _Operand, values: Mapping[str, str]) -> bool:
    as_text = left.quoted or right.quoted
    first, second = (each._replace(quoted=as_text).value(values) for each in (left, right))
    if type(first) is not type(second) and sign not in _EQUALITIES:
        raise ValueError(f"in {left.text} {sign} {right.text}, one side is a number and the other is not")
    return _COMPARISONS[sign](first, second)


def _truth(operand: _Operand, values: Mapping[str, str]) -> bool:
    truth = _TRUTHS.get(str(operand.value(values)))
    if truth is None:
        raise ValueError(f"{operand.text} stands alone, and is not true, false, 1, 0 or empty")
    return truth
