"""Faults in a file, and the care that their messages take.

A value is never quoted, since any value may be a misplaced secret. Keys and names go through `shown`.
"""

import re

PASTED_SPACE = "there is a non-breaking or invisible space here, as pasted text has: type a plain one"
PASTED_SPACES = re.compile("[\xa0\u200b\u3000\ufeff]")


class Unreadable(Exception):
    """A fault that keeps a file, or a document in it, from being understood."""

    def __init__(self, line: int, message: str, fix: str) -> None:
        super().__init__(message)
        self.line = line
        self.message = message
        self.fix = fix
