"""An SFTP server, whose host key must be the one in the settings."""

import io
import posixpath
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import paramiko

from reconciler.connections import ConnectionSettings
from reconciler.storage.store import Driver, StoreNode, bad_settings, timeout_of

ERRORS = (paramiko.SSHException, paramiko.SFTPError, EOFError, UnicodeError)
_KEEPALIVE_SECONDS = 30  # a run may leave the session idle for long, while it works on a file


@contextmanager
def connect(settings: ConnectionSettings, root: Path) -> Iterator[Driver]:
    values, seconds = settings.values, timeout_of(settings)
    host, port, user = settings.required("host"), int(values.get("port", 22)), settings.required("user")
    expected = settings.required("host_key").split()
    if not values.keys() & {"password", "private_key"}:
        raise bad_settings("settings lack a login. Add `password` or `private_key`")
    with closing(paramiko.SSHClient()) as client:
        client.set_missing_host_key_policy(_OnlyKey(expected))
        client.connect(
            host,
            port,
            user,
            values.get("password"),
            _private_key(settings),
            timeout=seconds,
            banner_timeout=seconds,
            auth_timeout=seconds,
            channel_timeout=seconds,
            allow_agent=False,
            look_for_keys=False,
            disabled_algorithms={"keys": _other_key_types(expected)},
        )
        if transport := client.get_transport():
            transport.set_keepalive(_KEEPALIVE_SECONDS)
        session = client.open_sftp()
        if channel := session.get_channel():
            channel.settimeout(seconds)
        base = posixpath.join(session.normalize("."), settings.required("base"))
        yield _Sftp(session, f"{user}@{host}:{port}", base, values.get("permission"))


class _OnlyKey(paramiko.MissingHostKeyPolicy):
    """Accepts only the configured host key. The client asks it before any login is sent."""

    def __init__(self, expected: list[str]) -> None:
        self._expected = expected

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.get_base64() not in self._expected and key.fingerprint not in self._expected:
            raise bad_settings(
                f"`host_key` is not that of the server at {hostname}, which showed the {key.get_name()} key "
                f"{key.fingerprint}. Ask its owner whether that is right, and only then set `host_key` to it"
            )


def _other_key_types(expected: list[str]) -> list[str]:
    """Return the key types to switch off: a server shows only the first of its keys that the client takes."""
    families = {
        "ssh-ed25519": ["ssh-ed25519"],
        "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"],
        **{f"ecdsa-sha2-nistp{bits}": [f"ecdsa-sha2-nistp{bits}"] for bits in (256, 384, 521)},
    }
    others = [name for family, names in families.items() if family not in expected for name in names]
    return others if families.keys() & expected else []


def _private_key(settings: ConnectionSettings) -> paramiko.PKey | None:
    if "private_key" not in settings.values:
        return None
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError):
            return kind.from_private_key(io.StringIO(settings.values["private_key"]), settings.values.get("passphrase"))
    raise bad_settings("`private_key` cannot be read. Give a whole key from ssh-keygen, and any `passphrase` it has")


class _Sftp:
    errors: tuple[type[Exception], ...] = ERRORS

    def __init__(self, session: paramiko.SFTPClient, address: str, base: str, permission: str | None) -> None:
        self._session, self._address, self.base, self._permission = session, address, base, permission

    def url(self, path: str) -> str:
        return f"sftp://{self._address}{path}"

    def nodes(self, folder: str) -> list[StoreNode] | None:
        try:
            found = self._session.listdir_attr(folder)
        except FileNotFoundError:
            return None
        return [
            StoreNode(one.filename, stat.S_ISDIR(one.st_mode or 0), one.st_size or 0, stat.S_ISLNK(one.st_mode or 0))
            for one in found
        ]

    def link_target(self, path: str) -> str | None:
        return self._session.readlink(path) if stat.S_ISLNK(self._mode(path)) else None

    def fetch(self, path: str, scratch: Path) -> Path:
        if not stat.S_ISREG(self._mode(path)):
            raise FileNotFoundError(path)
        self._session.get(path, scratch, max_concurrent_prefetch_requests=64)
        return scratch

    def upload(self, local: Path, path: str) -> None:
        if self._permission:
            with self._session.open(path, "w"):
                self._session.chmod(path, 0o600)  # nobody else may open it meanwhile
        self._session.put(local, path)
        if self._permission:
            self._session.chmod(path, int(self._permission, 8))

    def move(self, source: str, target: str) -> None:
        # The plain rename refuses to overwrite, and not every server has the other.
        (self._session.posix_rename if self._mode(target) else self._session.rename)(source, target)

    def make_folders(self, folder: str) -> None:
        if not self._mode(folder) and folder != "/":
            self.make_folders(posixpath.dirname(folder))
            self._session.mkdir(folder)

    def remove_file(self, path: str) -> None:
        self._session.remove(path)

    def remove_empty_folder(self, folder: str) -> None:
        self._session.rmdir(folder)

    def _mode(self, path: str) -> int:
        """Return a path's file mode, or 0 if there is nothing there."""
        try:
            return self._session.lstat(path).st_mode or 0
        except FileNotFoundError:
            return 0
