"""A bucket of Amazon S3, or of any service that speaks its protocol."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError
from s3transfer.exceptions import S3DownloadFailedError

from reconciler.connections import ConnectionSettings
from reconciler.storage.store import Driver, StoreNode, bad_settings, timeout_of

ERRORS = (Boto3Error, BotoCoreError, ClientError, ResponseParserError, S3DownloadFailedError, ValueError)
_PROPERTIES = {"storage_class": "StorageClass", "server_side_encryption": "ServerSideEncryption", "acl": "ACL"}


@contextmanager
def connect(settings: ConnectionSettings, root: Path) -> Iterator[Driver]:
    values = settings.values
    bucket, _, folder = settings.required("base").removeprefix("s3://").lstrip("/").partition("/")
    if not bucket or ":" in bucket:
        raise bad_settings("`base` names no bucket. Write it as s3://BUCKET/FOLDER")
    if ("access_key" in values) != ("secret_key" in values):
        raise bad_settings("`access_key` and `secret_key` go together. Give both")
    config = Config(
        connect_timeout=timeout_of(settings),
        read_timeout=timeout_of(settings),
        retries={"mode": "standard"},
        # Many services other than Amazon's refuse the newer checksums.
        request_checksum_calculation="when_required" if "endpoint" in values else None,
    )
    client = boto3.Session().client(
        "s3",
        endpoint_url=values.get("endpoint"),
        region_name=values.get("region"),
        aws_access_key_id=values.get("access_key"),
        aws_secret_access_key=values.get("secret_key"),
        aws_session_token=values.get("session_token"),
        config=config,
    )
    properties = {name: values[key] for key, name in _PROPERTIES.items() if key in values}
    with closing(client):
        yield _Bucket(client, bucket, f"/{folder}", properties)


class _Bucket:
    """The driver for a bucket, in which a folder is only the start of some keys."""

    errors: tuple[type[Exception], ...] = ERRORS

    def __init__(self, client: Any, bucket: str, base: str, properties: dict[str, str]) -> None:
        self._client, self._bucket, self.base, self._properties = client, bucket, base, properties

    def url(self, path: str) -> str:
        return f"s3://{self._bucket}{path}"

    def nodes(self, folder: str) -> list[StoreNode] | None:
        prefix, nodes = f"{folder}/".lstrip("/"), []
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
            # A 200 may hold anything, and the paginator would take these for the end of the listing.
            if "IsTruncated" not in page or (page["IsTruncated"] and not page.get("NextContinuationToken")):
                raise OSError("the server's listing is not a whole one of S3's ListObjectsV2")
            nodes += [StoreNode(one["Prefix"][len(prefix) : -1], True, 0) for one in page.get("CommonPrefixes", ())]
            nodes += [StoreNode(one["Key"][len(prefix) :], False, one["Size"]) for one in page.get("Contents", ())]
        return nodes or None

    def link_target(self, path: str) -> None:
        return None

    def fetch(self, path: str, scratch: Path) -> Path:
        try:
            self._client.download_file(self._bucket, path[1:], str(scratch))
        except ClientError as error:
            if error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                raise FileNotFoundError(path) from None
            raise
        return scratch

    def upload(self, local: Path, path: str) -> None:
        self._client.upload_file(str(local), self._bucket, path[1:], dict(self._properties))

    def make_folders(self, folder: str) -> None:
        pass

    def remove_file(self, path: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=path[1:])

    def remove_empty_folder(self, folder: str) -> None:
        self.remove_file(f"{folder}/")  # the empty object by which a console marks one
