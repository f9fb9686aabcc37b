"""Files that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries them inside the package; an editable install leaves them at the top of the checkout.
_HOME = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent

SCHEMAS = _HOME / "schemas"
EXAMPLE_REPO = _HOME / "examples" / "repo"
