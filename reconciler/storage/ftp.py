"""An FTP server, with or without TLS."""

import ftplib
import posixpath
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from reconciler.connections import ConnectionSettings
from reconciler.storage.store import Driver, StoreNode, timeout_of

ERRORS = (ftplib.Error, EOFError, UnicodeError)
# LIST, since MLSD hides symbolic links on some servers and is missing on others.
_UNIX_LINE = re.compile(r"(?P<kind>[-a-z])\S{9,}\s.*?\s(?P<size>\d+) +\S+ +\d+ +[\d:]{4,5} (?P<name>.+)")
_WINDOWS_LINE = re.compile(r"[\d-]+ +[\d:]+(?:[AP]M)? +(?:(?P<kind><DIR>)|(?P<size>\d+)) +(?P<name>.+)")


@contextmanager
def connect(settings: ConnectionSettings, root: Path) -> Iterator[Driver]:
    with closing(_Ftp(partial(_logged_in, settings, root), settings.required("base"))) as driver:
        yield driver


def _logged_in(settings: ConnectionSettings, root: Path) -> ftplib.FTP:
    values = settings.values
    host, port = settings.required("host"), int(values.get("port", 21))
    if values.get("tls") == "True":
        trusted = root / values["ssl_ca"] if "ssl_ca" in values else None
        session: ftplib.FTP = _ResumingTls(context=ssl.create_default_context(cafile=trusted))
    else:
        session = ftplib.FTP()
    with ExitStack() as on_failure:
        on_failure.callback(session.close)
        session.connect(host, port, timeout_of(settings))
        session.login(values.get("user", ""), values.get("password", ""))
        if isinstance(session, ftplib.FTP_TLS):
            session.prot_p()
        on_failure.pop_all()
    return session


class _ResumingTls(ftplib.FTP_TLS):
    """vsftpd and FileZilla take a data connection only if it resumes the login's TLS session."""

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[ssl.SSLSocket, int | None]:
        assert isinstance(self.sock, ssl.SSLSocket)
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        return self.context.wrap_socket(data, server_hostname=self.host, session=self.sock.session), size


class _Ftp:
    errors: tuple[type[Exception], ...] = ERRORS

    def __init__(self, log_in: Callable[[], ftplib.FTP], base: str) -> None:
        self._log_in, self._session = log_in, log_in()
        self.base = posixpath.normpath(posixpath.join(self._session.pwd(), base))

    def close(self) -> None:
        self._session.close()

    def url(self, path: str) -> str:
        scheme = "ftps" if isinstance(self._session, ftplib.FTP_TLS) else "ftp"
        return f"{scheme}://{self._session.host}:{self._session.port}{path}"

    def nodes(self, folder: str) -> list[StoreNode] | None:
        if self._enter(folder):
            return list(self._listing(folder))
        # One reply stands for both a folder that is missing and one that is forbidden.
        parent, name = posixpath.split(folder)
        if (
            not self._is_base_or_above(folder)
            and self._enter(parent)
            and any(node.name == name and node.is_folder for node in self._listing(parent))
        ):
            raise PermissionError(f"the server does not let this user into {folder}")
        return None

    def link_target(self, path: str) -> str | None:
        folder, name = posixpath.split(path)
        if self._is_base_or_above(path) or not self._enter(folder):
            return None
        return next((target for node, target in self._listing(folder).items() if node.name == name), None)

    def fetch(self, path: str, scratch: Path) -> Path:
        try:
            with scratch.open("wb") as file:
                self._session.retrbinary(f"RETR {path}", file.write, 1 << 18)
        except ftplib.error_perm:
            folder, name = posixpath.split(path)
            if any(node.name == name and not node.is_folder for node in self.nodes(folder) or ()):
                raise
            raise FileNotFoundError(path) from None
        return scratch

    def upload(self, local: Path, path: str) -> None:
        with local.open("rb") as file:
            self._session.storbinary(f"STOR {path}", file, 1 << 18)

    def move(self, source: str, target: str) -> None:
        self._session.rename(source, target)

    def make_folders(self, folder: str) -> None:
        if not self._enter(folder) and folder != "/":
            self.make_folders(posixpath.dirname(folder))
            self._session.mkd(folder)

    def remove_file(self, path: str) -> None:
        self._session.delete(path)

    def remove_empty_folder(self, folder: str) -> None:
        self._enter(posixpath.dirname(folder))
        self._session.rmd(folder)

    def _is_base_or_above(self, path: str) -> bool:
        """Whether a path is the base or one of its parents, which a login often may not list."""
        return f"{self.base}/".startswith(f"{path}/")

    def _enter(self, folder: str) -> bool:
        """Change to a folder. Each operation starts here, so this also replaces a session that was dropped as idle."""
        try:
            return _entered(self._session, folder)
        except (ftplib.error_temp, EOFError, OSError):
            fresh = self._log_in()
            self._session.close()
            self._session = fresh
            return _entered(fresh, folder)

    def _lines(self, command: str) -> list[str]:
        lines: list[str] = []
        try:
            reply = self._session.retrlines(command, lines.append)
        except (ftplib.error_temp, ftplib.error_perm) as error:
            if "no files found" not in str(error).lower():  # as some servers call an empty folder
                raise
            return []
        if "truncated" in reply.lower():  # Pure-FTPd has a limit, and still reports success
            raise OSError(f"the server lists only the first {len(lines):,} names of a folder")
        return lines

    def _listing(self, folder: str) -> dict[StoreNode, str | None]:
        """List the folder just entered, with where each link points. A path after LIST would be taken as a pattern."""
        lines: list[str] = []
        with suppress(ftplib.error_temp, ftplib.error_perm):  # some servers take the option for a name
            lines = self._lines("LIST -a")
        listing: dict[StoreNode, str | None] = {}
        for line in lines or self._lines("LIST"):
            if found := _UNIX_LINE.fullmatch(line) or _WINDOWS_LINE.fullmatch(line):
                is_link = found["kind"] == "l"
                name, _, target = found["name"].partition(" -> ") if is_link else (found["name"], "", "")
                if is_link and (not target or " -> " in target):
                    raise OSError(f"the server does not tell where a symbolic link in {folder} leads")
                listing[StoreNode(name, found["kind"] in ("d", "<DIR>"), int(found["size"] or 0), is_link)] = (
                    target or None
                )
            elif line.strip() and not line.startswith("total "):
                raise OSError("the server lists files in neither the Unix nor the Windows form")
        return listing


def _entered(session: ftplib.FTP, folder: str) -> bool:
    with suppress(ftplib.error_perm):
        session.cwd(folder)
        return True
    return False
