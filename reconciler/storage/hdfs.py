"""HDFS, through WebHDFS."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import httpx
import msgspec

from reconciler.connections import ConnectionSettings
from reconciler.storage.store import Driver, StoreNode, bad_settings, timeout_of

Answer = TypeVar("Answer")

ERRORS = (httpx.HTTPError, httpx.InvalidURL, ValueError)
_PROPERTIES = {"permission": "permission", "replication": "replication", "block_size": "blocksize"}


class _Status(msgspec.Struct, rename="camel"):
    path_suffix: str
    type: str
    length: int


class _Statuses(msgspec.Struct, rename="pascal"):
    file_status: list[_Status]


class _Listing(msgspec.Struct, rename="pascal"):
    file_statuses: _Statuses


@contextmanager
def connect(settings: ConnectionSettings, root: Path) -> Iterator[Driver]:
    values, base = settings.values, settings.required("base")
    if not base.startswith("/"):
        raise bad_settings("`base` is not an absolute path. Write it like /data/exports")
    address = f"{settings.required('host')}:{values.get('port', 9870)}"
    login = {"delegation": values["token"]} if "token" in values else {"user.name": settings.required("user")}
    properties = {name: values[key] for key, name in _PROPERTIES.items() if key in values}
    with httpx.Client(timeout=timeout_of(settings)) as client:
        yield _Hdfs(client, address, values.get("tls") == "True", login, base, properties)


class _Hdfs:
    errors: tuple[type[Exception], ...] = ERRORS

    def __init__(
        self,
        client: httpx.Client,
        address: str,
        tls: bool,
        login: dict[str, str],
        base: str,
        properties: dict[str, str],
    ) -> None:
        self._properties = properties
        self._client, self._address, self._tls, self._login, self.base = client, address, tls, login, base
        self._decodes_twice: bool | None = None

    def url(self, path: str) -> str:
        return f"{'swebhdfs' if self._tls else 'webhdfs'}://{self._address}{path}"

    def nodes(self, folder: str) -> list[StoreNode] | None:
        try:
            found = _decoded(self._ask("GET", folder, op="LISTSTATUS"), _Listing).file_statuses.file_status
        except FileNotFoundError:
            return None
        nodes = [StoreNode(one.path_suffix, one.type == "DIRECTORY", one.length) for one in found]
        return nodes if all(node.name for node in nodes) else None  # a file lists as itself, with no name

    def link_target(self, path: str) -> None:
        """Hadoop keeps its symbolic links switched off."""
        return

    def fetch(self, path: str, scratch: Path) -> Path:
        with ExitStack() as stack:
            response = stack.enter_context(self._client.stream("GET", self._url(path, op="OPEN")))
            if response.has_redirect_location:  # a gateway answers by itself
                url = self._at_data_node(response.headers["location"], path)
                response = stack.enter_context(self._client.stream("GET", url))
            stack.enter_context(scratch.open("wb")).writelines(_checked(response).iter_bytes())
        return scratch

    def upload(self, local: Path, path: str) -> None:
        response = self._client.put(self._url(path, op="CREATE", overwrite="true", **self._properties))
        if not response.has_redirect_location:
            _checked(response)
            raise OSError("the server named no data node, so it may not be WebHDFS")
        with local.open("rb") as file:
            url = self._at_data_node(response.headers["location"], path)
            _checked(self._client.put(url, content=file, headers={"content-type": "application/octet-stream"}))

    def _at_data_node(self, location: str, path: str) -> httpx.URL:
        """Return the URL for a data node. Some Hadoop releases decode a path twice there, so %2e%2e means `..`."""
        url = httpx.URL(location)
        if not set(path) & set("%+"):
            return url

        def leading_to(encoded: str) -> httpx.URL:
            return url.copy_with(raw_path=f"/webhdfs/v1{encoded}?".encode() + url.query)

        if self._decodes_twice is None:
            # A name of one percent sign is missing if it is decoded once, and malformed if twice.
            answer = self._client.get(leading_to("/%25").copy_set_param("op", "OPEN"))
            self._decodes_twice = answer.status_code == httpx.codes.BAD_REQUEST
        once = quote(path, safe="/=")
        return leading_to(quote(once, safe="/=") if self._decodes_twice else once)

    def move(self, source: str, target: str) -> None:
        # Without the option, a rename onto an existing file does nothing, and says so only in its answer.
        response = self._ask("PUT", source, op="RENAME", destination=target, renameoptions="OVERWRITE")
        if response.content and not _decoded(response, dict[str, bool]).get("boolean"):
            raise OSError("the server does not rename over an existing file. Connect to the name node")

    def make_folders(self, folder: str) -> None:
        if not _decoded(self._ask("PUT", folder, op="MKDIRS"), dict[str, bool]).get("boolean"):
            raise OSError("the server did not make the folder")

    def remove_file(self, path: str) -> None:
        self._ask("DELETE", path, op="DELETE")

    def remove_empty_folder(self, folder: str) -> None:
        self.remove_file(folder)

    def _ask(self, method: str, path: str, **query: str) -> httpx.Response:
        return _checked(self._client.request(method, self._url(path, **query)))

    def _url(self, path: str, **query: str) -> httpx.URL:
        scheme = "https" if self._tls else "http"
        return httpx.URL(f"{scheme}://{self._address}/webhdfs/v1{quote(path, safe='/=')}", params=self._login | query)


def _decoded(response: httpx.Response, shape: type[Answer]) -> Answer:
    try:
        return msgspec.json.decode(response.content, type=shape)
    except msgspec.DecodeError:
        raise OSError("the server's answer is not one of WebHDFS") from None


def _checked(response: httpx.Response) -> httpx.Response:
    """Raise for an error, and for an unexpected redirect, as to a login page, which has done nothing."""
    if response.is_success:
        return response
    response.read()
    try:
        reason = response.json()["RemoteException"]["message"]
    except (ValueError, KeyError, TypeError):
        raise OSError(f"the server answered {response.status_code} {response.reason_phrase}") from None
    raise (FileNotFoundError if response.status_code == httpx.codes.NOT_FOUND else OSError)(reason)
