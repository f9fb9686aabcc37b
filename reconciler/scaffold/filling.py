"""Fills in the files under `templates/`, whose placeholders look like `__NAME__`."""

import json
import re
from pathlib import Path

_TEMPLATES = Path(__file__).parent / "templates"


def fill(template: str, **values: str) -> str:
    """Fill in a template. A value of several lines keeps its placeholder's indent."""
    text = (_TEMPLATES / template).read_text(encoding="utf-8")
    return re.sub(
        r"( *)__([A-Z_]+?)__", lambda found: found[1] + values[found[2].lower()].replace("\n", f"\n{found[1]}"), text
    )


def scalar(text: str) -> str:
    """Return text as YAML, in quotes unless it is a word that no reader takes for anything else."""
    is_word = re.fullmatch(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][\w./@+-]*", text, re.ASCII | re.IGNORECASE)
    return text if is_word else json.dumps(text, ensure_ascii=False)
