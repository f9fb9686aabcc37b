"""A file's format: its type and options, from a connection's preset, a definition and the file's ending."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from reconciler.model import connections
from reconciler.model.operations import WorkFailed

Format = Mapping[str, Any]

_TYPE_ENDINGS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".orc": "orc",
    ".avro": "avro",
}
_PACKED_ENDINGS = {"gzip": ".gz", "bzip2": ".bz2", "zstd": ".zst", "lz4": ".lz4"}
TEXT_TYPES = ("csv", "jsonl")


def format_for(path: str, preset: Format | None, given: Format | None) -> dict[str, Any]:
    """Return a file's format. `given` wins over the file's ending, and that over a preset of the same type."""
    preset, given, implied = preset or {}, given or {}, _implied_by(path)
    kind = given.get("type") or implied.get("type") or preset.get("type")
    if kind is None:
        fix = f"Set `format: {{type: csv}}`, or another of {', '.join(connections.COMPRESSIONS)}."
        raise WorkFailed("bad-format", f"The name {path!r} does not tell the file's format. {fix}")
    merged: dict[str, Any] = {"type": kind}
    for layer in (preset, implied, given):
        merged |= layer if layer.get("type", kind) == kind else {}
    compression_of(merged)
    return merged


def suffix_of(format: Format) -> str:
    """Return the file ending for a format, such as `.csv.gz`."""
    kind, compression = format["type"], compression_of(format)
    ending = ".tsv" if kind == "csv" and format.get("delimiter") == "\t" else f".{kind}"
    return ending + (_PACKED_ENDINGS.get(compression, "") if kind in TEXT_TYPES else "")


def compression_of(format: Format) -> str:
    try:
        return connections.compression_of(format)
    except ValueError as error:
        raise WorkFailed("bad-format", f"The format is wrong: {error}.") from None


def _implied_by(path: str) -> dict[str, str]:
    name, implied = PurePosixPath(path.lower()), {}
    if packed := next((codec for codec, ending in _PACKED_ENDINGS.items() if ending == name.suffix), None):
        name, implied = name.with_suffix(""), {"compression": packed}
    if kind := _TYPE_ENDINGS.get(name.suffix):
        implied = {"type": kind, **({"compression": "none"} if kind in TEXT_TYPES else {}), **implied}
    return implied | ({"delimiter": "\t"} if name.suffix == ".tsv" else {})
