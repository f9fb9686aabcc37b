"""The words that may name a column, and that the parser has read as something else.

It takes `text[1]` for a type and `interval - 1` for a literal, and it drops an argument that it does not expect.
"""

import re
from collections.abc import Collection
from contextlib import suppress

from sqlglot import exp

from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.parsing import UnreadableSql, parse, tokenize

_BEFORE_NO_COLUMN = frozenset(("as", "::", ":", "@"))
_AFTER_NO_COLUMN = frozenset(("(", ":", ":=", "=>"))
_SUBSCRIPT = re.compile(r"\w\s*\[")


def loses_a_column(text: str, rules: DialectRules, names: Collection[str]) -> bool:
    """Whether the parser loses one of these names, in lower case, or the subscript of an alias that may hold one."""
    if not (_SUBSCRIPT.search(text) or any(word in names for word in re.findall(r"\w+", text.lower()))):
        return False
    with suppress(UnreadableSql):
        tokens = tokenize(text, rules)
        found = [name for tree in parse(text, tokens, rules) for name in tree.find_all(exp.Identifier)]
        kept = {name.meta.get("start") for name in found if not _is_a_key(name)}
        aliases = {name.name.lower() for name in found if name.arg_key == "alias"}
        words = ["" if token.token_type.name.endswith("STRING") else token.text.lower() for token in tokens]
        for token, before, word, after in zip(tokens, ["", *words], words, [*words[1:], ""], strict=False):
            is_lost = token.start not in kept and before not in _BEFORE_NO_COLUMN and after not in _AFTER_NO_COLUMN
            if is_lost and (word in names or (after == "[" and word in aliases)):
                return True
    return False


def _is_a_key(name: exp.Identifier) -> bool:
    """Whether it names a struct's field. The parser also reads the comparison in `struct(a = 1)` so."""
    return isinstance(name.parent, exp.PropertyEQ) and name.arg_key == "this"
