"""The words that may name a column, and that the parser has read as something else.

It takes `text[1]` for a type and `interval - 1` for a literal, and it drops an argument that it does not expect.
This check parses the SQL again, so it is made only where a table has masks.
"""

import re
from collections.abc import Collection, Iterator

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from reconciler.sql.dialects.rules import DialectRules
from reconciler.sql.facts import ANY_COLUMN
from reconciler.sql.parsing import NAME_TOKENS, parse, tokenize
from reconciler.sql.vocabulary import DATE_PARTS

_SUSPECT = re.compile(r"\w\s*\[|\binterval\s*[-+]")
_ARGUMENT = re.compile(r"[(,]\s*(\w+)(?=\s*[,)=])")
_COMPARED = re.compile(r"[(,]\s*(\w+)\s*=(?!>)")


def lost_names(text: str, rules: DialectRules, names: Collection[str]) -> set[str]:
    """Return those of the names, in lower case, that the parser loses. A lost alias may stand for ANY_COLUMN."""
    if not _SUSPECT.search(text.lower()) and not any(word in names for word in _ARGUMENT.findall(text.lower())):
        return set()
    tokens = tokenize(text, rules)
    found = [name for tree in parse(text, tokens, rules) for name in tree.find_all(exp.Identifier)]
    keys = {name.name.lower() for name in found if isinstance(name.parent, exp.PropertyEQ)}
    kept = {name.meta.get("start") for name in found}
    aliases = {name.name.lower() for name in found if name.arg_key == "alias"}
    lost = {token.text.lower() for token in _operands(tokens) if token.start not in kept}
    # `struct(a = 1)` compares, and the parser reads it as naming a field.
    lost.update(keys.intersection(_COMPARED.findall(text.lower())))
    return lost.intersection(names) | ({ANY_COLUMN} if lost & aliases - set(names) else set())


def _operands(tokens: list[Token]) -> Iterator[Token]:
    """Yield the words that stand where a value does: as a call's argument, or before a subscript or a sign."""
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        word, is_a_type = token.text.lower(), before.token_type in NAME_TOKENS or before.text.lower() in ("as", "::")
        if after.token_type is TokenType.L_BRACKET:
            is_operand = word != "array" and not is_a_type and before.text not in (".", ":")
        elif token.token_type is TokenType.INTERVAL:
            is_operand = after.text in ("-", "+") and not is_a_type
        else:
            is_argument = before.text in ("(", ",") and after.text in (",", ")")
            is_operand = is_argument and token.token_type is TokenType.VAR and word not in DATE_PARTS
        if is_operand:
            yield token
