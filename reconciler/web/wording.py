"""The filters that templates use. Only `code` and `prose` make markup, and both escape what they are given."""

import json
import re
from datetime import UTC, datetime, tzinfo

from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from reconciler.views.words import printable

_LONGEST_COLOURED = 50_000  # characters


def visible(value: object) -> object:
    """Spell out the characters that hide or reorder text. Everything that a template prints goes through this."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return "\n".join(map(printable, value.replace("\r\n", "\n").expandtabs(4).split("\n")))
    return "" if value is None else value


def code(text: str, language: str) -> Markup:
    text = str(visible(text))
    lexer = get_lexer_by_name(language if len(text) < _LONGEST_COLOURED else "text")
    return Markup(highlight(text, lexer, HtmlFormatter(nowrap=True)).rstrip("\n"))


def prose(message: str) -> Markup:
    """Return a message of the command line as HTML, with what it has in backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(visible(message)))))


def quoted(text: str) -> str:
    """Return text as YAML reads it back."""
    return json.dumps(text, ensure_ascii=False)


def web_address(url: str | None) -> str:
    """Return a URL only if it is an HTTP one: a forge or a ledger could give a `javascript:` one."""
    return url if url and url.startswith(("https://", "http://")) else ""


def local_time(at: str | int | datetime, zone: tzinfo) -> datetime:
    if isinstance(at, int):
        at = datetime.fromtimestamp(at, UTC)
    return (datetime.fromisoformat(at) if isinstance(at, str) else at).astimezone(zone)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.1f} s"


def file_size(size: int) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if size >= 10**power:
            return f"{size / 10**power:,.1f} {unit}"
    return f"{size} B"
