"""Escapes users' text for Markdown and Mermaid, so that it stays text.

Forges find mentions, references and emoji after they have rendered Markdown, so a backslash does not stop them. They
all leave code alone, so anything but a plain word is set as code.
"""

import html
import re

from reconciler.views.words import clipped, printable

_LONGEST_NAME = 200
_LONGEST_PROSE = 1500
_TOKEN = re.compile(r"(?<![^\s(])(\(?)`([^`]+)`([),.;:]*)(?!\S)|\S+")
_PUNCTUATED = re.compile(r"(\(?)(.+?)([),.;:?!]{0,3})")
_PLAIN = re.compile(r"(?![0-9a-fA-F]{7})(?:[^\W\d_]+(?:['-][^\W\d_]+)*|\d{1,3}(?:,\d{3})*|\d+)")


def code(text: str) -> str:
    return _span(clipped(text, _LONGEST_NAME))


def prose(text: str) -> str:
    """Escape a sentence onto one line. What it quotes in backticks stays code."""
    return " ".join(map(_token, _TOKEN.finditer(clipped(printable(" ".join(text.split())), _LONGEST_PROSE))))


def row(*cells: str) -> str:
    """Return a table row. Renderers disagree on an escaped bar in a cell, so a broken bar stands in for one."""
    return f"| {' | '.join(cell.replace('|', '¦') for cell in cells)} |"


def html_code(text: str) -> str:
    return f"<code>{html.escape(printable(clipped(text, _LONGEST_NAME)))}</code>"


def fenced_line(sign: str, text: str) -> str:
    """Return a line for a code block. Indented by four, it can neither close the fence nor be a quick action."""
    return f"{sign}   {text}".rstrip()


def mermaid_label(text: str) -> str:
    safe = printable(clipped(text, _LONGEST_NAME)) or " "
    return '"' + "".join(c if c.isalnum() or c in " _./-" else f"#{ord(c)};" for c in safe) + '"'


def _token(found: re.Match[str]) -> str:
    if found[2]:
        return f"{found[1]}{_span(found[2])}{found[3]}"
    parts = _PUNCTUATED.fullmatch(found[0])
    assert parts
    opening, word, closing = parts.groups()
    if word.endswith("'s") and len(word) > 2:
        word, closing = word[:-2], f"'s{closing}"
    return f"{opening}{word if _PLAIN.fullmatch(word) else _span(word)}{closing}"


def _span(text: str) -> str:
    safe = printable(text).replace("`", "\N{MODIFIER LETTER GRAVE ACCENT}")
    return f"`{safe or ' '}`"
