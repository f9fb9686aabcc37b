"""The types of Connection that hold files, not tables, and the formats of those files."""

from collections.abc import Mapping
from typing import Any, NamedTuple

STORE_TYPES = ("local", "s3", "hdfs", "ftp", "sftp", "azure")
# The first of each is its default.
COMPRESSIONS = {
    "csv": ("none", "gzip", "bzip2", "zstd", "lz4"),
    "jsonl": ("none", "gzip", "bzip2", "zstd", "lz4"),
    "parquet": ("snappy", "none", "gzip", "zstd", "lz4", "brotli"),
    "orc": ("zlib", "none", "snappy", "zstd", "lz4"),
    "avro": ("deflate", "none", "bzip2", "xz"),
}


class FolderEntry(NamedTuple):
    """A file or a folder, as a store lists it."""

    name: str
    is_folder: bool
    size: int


def compression_of(format: Mapping[str, Any]) -> str:
    allowed = COMPRESSIONS[format["type"]]
    compression: str = format.get("compression", allowed[0])
    if compression not in allowed:
        raise ValueError(f"{format['type']} has no compression {compression}, only {', '.join(allowed)}")
    return compression
