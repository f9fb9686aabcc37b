"""A container of Azure Storage, through the Blob service, which Data Lake accounts have too."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from azure.core.exceptions import AzureError, ResourceNotFoundError
from azure.storage.blob import BlobPrefix, ContainerClient, StandardBlobTier

from reconciler.connections import ConnectionSettings
from reconciler.storage.store import Driver, StoreNode, bad_settings, timeout_of

ERRORS = (AzureError, ValueError)
_BASE = re.compile(
    r"((abfss?|wasbs?|az)://)?(?P<container>[\w$-]+)(@(?P<account>\w+)\.(dfs|blob)\.(?P<cloud>[\w.]+))?(?P<folder>/.*)?"
)


@contextmanager
def connect(settings: ConnectionSettings, root: Path) -> Iterator[Driver]:
    values, base = settings.values, _BASE.fullmatch(settings.required("base"))
    if base is None:
        raise bad_settings(
            "`base` cannot be read. Write CONTAINER/FOLDER, or abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/FOLDER"
        )
    options: dict[str, Any] = {
        "container_name": base["container"],
        "connection_timeout": timeout_of(settings),
        "read_timeout": timeout_of(settings),
        # A busy account asks for pauses that grow: these are of about 2, 4 and 8 seconds.
        "retry_total": 3,
        "retry_connect": 1,
        "initial_backoff": 0,
        "increment_base": 2,
        "random_jitter_range": 1,
        "max_single_put_size": 8 << 20,
        "max_single_get_size": 8 << 20,
    }
    if "connection_string" in values:
        client = ContainerClient.from_connection_string(values["connection_string"], **options)
    else:
        account = base["account"] or settings.required("account")
        endpoint = values.get("endpoint", f"https://{account}.blob.{base['cloud'] or 'core.windows.net'}")
        client = ContainerClient(endpoint, credential=_credential(settings, account), **options)
    with client:
        yield _Container(client, base["folder"] or "/", values.get("access_tier"))


def _credential(settings: ConnectionSettings, account: str) -> Any:
    if "account_key" in settings.values:
        return {"account_name": account, "account_key": settings.values["account_key"]}
    if "sas_token" in settings.values:
        return settings.values["sas_token"]
    if "client_id" not in settings.values:
        raise bad_settings("settings lack a login. Add `account_key`, `sas_token`, `connection_string` or `client_id`")
    from azure.identity import ClientSecretCredential

    return ClientSecretCredential(*map(settings.required, ("tenant_id", "client_id", "client_secret")))


class _Container:
    errors: tuple[type[Exception], ...] = ERRORS

    def __init__(self, client: ContainerClient, base: str, tier: str | None) -> None:
        self._client, self.base, self._tier = client, base, StandardBlobTier(tier) if tier else None

    def url(self, path: str) -> str:
        return self._client.url.partition("?")[0] + path

    def nodes(self, folder: str) -> list[StoreNode] | None:
        prefix = f"{folder}/".lstrip("/")
        nodes: dict[str, StoreNode] = {}
        try:
            blobs = list(self._client.walk_blobs(prefix or None, include=["metadata"]))
        except AttributeError:  # how the client fails on a 200 that holds something else, such as a proxy's page
            raise OSError("the server's answer is not a listing of the Blob service") from None
        for blob in blobs:
            name = blob.name[len(prefix) :].removesuffix("/")
            # Data Lake and WASB mark a folder by an empty blob of its name.
            if isinstance(blob, BlobPrefix) or (blob.metadata or {}).get("hdi_isfolder") == "true":
                nodes[f"{name}/"] = StoreNode(name, True, 0)
            else:
                nodes[name] = StoreNode(name, False, blob.size)
        return list(nodes.values()) or None

    def link_target(self, path: str) -> None:
        return None

    def fetch(self, path: str, scratch: Path) -> Path:
        try:
            with scratch.open("wb") as file:
                # The client would unpack a blob that has a Content-Encoding, and fail if it comes in pieces.
                self._client.download_blob(path[1:], decompress=False).readinto(file)
        except ResourceNotFoundError:
            raise FileNotFoundError(path) from None
        return scratch

    def upload(self, local: Path, path: str) -> None:
        with local.open("rb") as file:
            self._client.upload_blob(path[1:], file, overwrite=True, max_concurrency=4, standard_blob_tier=self._tier)

    def make_folders(self, folder: str) -> None:
        pass

    def remove_file(self, path: str) -> None:
        with suppress(ResourceNotFoundError):  # the answer to a retry, if the first was lost
            self._client.delete_blob(path[1:])

    def remove_empty_folder(self, folder: str) -> None:
        with suppress(ResourceNotFoundError):
            if self._client.get_blob_client(folder[1:]).get_blob_properties().metadata.get("hdi_isfolder") == "true":
                self.remove_file(folder)
