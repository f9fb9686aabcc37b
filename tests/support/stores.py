"""A real file store of each type, on loopback, with explicit endpoints and keys."""

import os
import pwd
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

from reconciler.model.connections import STORE_TYPES
from reconciler.storage.store import open_store
from tests.support.servers import TOOLS, free_port, reachable, running, server_directory, tool, unavailable

SECRET = "c2VjcmV0LWZvci10ZXN0cw=="
EVERY_STORE = [pytest.param(type, marks=[] if type == "local" else [pytest.mark.slow]) for type in STORE_TYPES]


class Site(NamedTuple):
    type: str
    settings: dict
    disk: Path | None = None  # where its base is on this machine, if the server keeps plain files

    def open(self, **changes):
        return open_store(self.type, self.settings | changes, Path("/nonexistent"))

    def within(self, folder):
        settings = self.settings | {"base": f"{self.settings['base']}/{folder}"}
        return Site(self.type, settings, self.disk and self.disk / folder)


@pytest.fixture(scope="session")
def new_store():
    """Gives an empty Site of a type. Each server starts when first asked for."""
    servers = {}
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)

        def new(type):
            if type not in servers:
                servers[type] = stack.enter_context(_SERVERS[type](stack.enter_context(server_directory())))
            return servers[type].within(uuid.uuid4().hex[:12])

        yield new


def secret_in(directory, text=SECRET):
    path = directory / f"secret-{uuid.uuid4().hex[:8]}"
    path.write_text(text)
    return {"file": str(path)}


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _answer(url):
    try:
        response = httpx.get(url, trust_env=False)
    except httpx.TransportError:
        return None
    return response if response.is_success else None


@contextmanager
def _local(directory):
    yield Site("local", {"base": str(directory)}, directory)


@contextmanager
def _s3(directory):
    import boto3

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [reachable(tool("minio"), directory), "server", "data", "--address", f"127.0.0.1:{port}"]
    env = {"HOME": str(directory), "MINIO_ROOT_USER": "testkey", "MINIO_ROOT_PASSWORD": SECRET}
    env |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    with running(command, directory, lambda: _answer(f"{url}/minio/health/cluster"), env):
        keys = {"aws_access_key_id": "testkey", "aws_secret_access_key": SECRET}
        boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys).create_bucket(Bucket="files")
        login = {"access_key": secret_in(directory, "testkey"), "secret_key": secret_in(directory)}
        yield Site("s3", {"base": "s3://files", "endpoint": url, "region": "us-east-1", **login})


@contextmanager
def _azure(directory):
    from azure.storage.blob import ContainerClient

    if not (TOOLS / "azurite/.installed").exists():
        unavailable("Azurite")
    port = free_port()
    script = reachable(TOOLS / "azurite", directory) / "node_modules/azurite/dist/src/blob/main.js"
    command = [reachable(tool("node"), directory), script, "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    with running(command, directory, lambda: _listening(port), {"AZURITE_ACCOUNTS": f"test:{SECRET}"}):
        url = f"http://127.0.0.1:{port}/test"
        ContainerClient(url, "files", {"account_name": "test", "account_key": SECRET}).create_container()
        base = "abfss://files@test.dfs.core.windows.net"
        yield Site("azure", {"base": base, "endpoint": url, "account_key": secret_in(directory)})


@contextmanager
def _ftp(directory):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    home = directory / "home"
    home.mkdir()

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0

    Handler.authorizer.add_user("ana", SECRET, str(home), perm="elradfmw")
    server, stopping = FTPServer(("127.0.0.1", 0), Handler, IOLoop()), threading.Event()

    def serve():
        while not stopping.is_set():
            server.ioloop.loop(0.05, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        login = {"user": "ana", "password": secret_in(directory)}
        yield Site("ftp", {"base": ".", "host": "127.0.0.1", "port": server.address[1], **login}, home)
    finally:
        stopping.set()
        thread.join()


@contextmanager
def _sftp(directory):
    """sshd runs as whoever runs the tests, since only that user can then log in. It offers nothing but SFTP."""
    sshd = shutil.which("sshd", path="/usr/sbin") or tool("sshd")
    for name, kind in (("host", "ed25519"), ("other_host", "ecdsa"), ("user", "ed25519")):
        subprocess.run([tool("ssh-keygen"), "-q", "-t", kind, "-N", "", "-f", directory / name], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    port = free_port()
    options = {
        "ListenAddress": f"127.0.0.1:{port}",
        "PidFile": "none",
        "AuthorizedKeysFile": directory / "user.pub",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
        "DisableForwarding": "yes",
        "Subsystem": "sftp internal-sftp",
        "ForceCommand": "internal-sftp",
    }
    command = [sshd, "-D", "-e", "-f", os.devnull, "-h", directory / "host", "-h", directory / "other_host"]
    command += [f"-o{key}={value}" for key, value in options.items()]
    with running(command, directory, lambda: _listening(port), as_self=True):
        settings = {
            "base": str(directory / "files"),
            "host": "127.0.0.1",
            "port": port,
            "user": pwd.getpwuid(os.geteuid()).pw_name,
            # Not the type that a client asks for first.
            "host_key": (directory / "other_host.pub").read_text(),
            "private_key": {"file": str(directory / "user")},
        }
        yield Site("sftp", settings, directory / "files")


@contextmanager
def _hdfs(directory):
    # WebHDFS needs Jersey 1 in place of the Jersey 2 that comes with these jars.
    names = ("jersey1-core", "jersey1-server", "jersey1-servlet", "jsr311-api", "asm")
    jars = [Path(f"/usr/share/java/{name}.jar") for name in names]
    if not (TOOLS / "hadoop/.installed").exists() or not all(jar.exists() for jar in jars):
        unavailable("Hadoop")
    # The data node searches its class path anew for each request, so it is kept short.
    wanted = ("hadoop-common", "hadoop-hdfs", "hadoop-auth", "hadoop-annotations", "commons-", "guava", "htrace")
    wanted += ("jackson-core-asl", "jackson-mapper-asl", "jetty", "jakarta.servlet", "javax.servlet", "log4j", "slf4j")
    wanted += ("netty-all", "protobuf", "xmlenc", "avro-1", "jakarta.xml.bind", "jaxb-", "activation", "istack", "http")
    jars += sorted(jar for jar in (TOOLS / "hadoop/pyspark/jars").iterdir() if jar.name.startswith(wanted))
    port = free_port()
    settings = {
        "fs.defaultFS": f"hdfs://127.0.0.1:{free_port()}",
        "hadoop.tmp.dir": directory / "data",
        "dfs.replication": 1,
        "dfs.namenode.http-address": f"127.0.0.1:{port}",
        "dfs.datanode.hostname": "127.0.0.1",
        "dfs.datanode.address": "127.0.0.1:0",
        "dfs.datanode.ipc.address": "127.0.0.1:0",
        "dfs.datanode.http.address": f"127.0.0.1:{free_port()}",
    }
    properties = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
    for name in ("core-site.xml", "hdfs-site.xml"):
        (directory / name).write_text(f"<configuration>{properties}</configuration>")
    log = ("rootLogger=WARN,c", "appender.c=org.apache.log4j.ConsoleAppender")
    log += ("appender.c.layout=org.apache.log4j.SimpleLayout",)
    (directory / "log4j.properties").write_text("".join(f"log4j.{line}\n" for line in log))
    for name in ("webapps/hdfs", "webapps/datanode", "webapps/static", "data-node"):
        (directory / name).mkdir(parents=True)
    java = [tool("java"), "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    java += ["--add-opens", "java.base/java.lang=ALL-UNNAMED", "-cp", os.pathsep.join(map(str, [directory, *jars]))]
    name_node = [*java, "org.apache.hadoop.hdfs.server.namenode.NameNode"]
    data_node = [*java, "org.apache.hadoop.hdfs.server.datanode.DataNode"]
    subprocess.run([*name_node, "-format", "-force"], cwd=directory, check=True, capture_output=True)

    def live_data_nodes():
        state = _answer(f"http://127.0.0.1:{port}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState")
        return state and any(bean["NumLiveDataNodes"] and bean["CapacityTotal"] for bean in state.json()["beans"])

    with (
        running(name_node, directory, lambda: True, as_self=True),
        running(data_node, directory / "data-node", live_data_nodes, as_self=True),
    ):
        user = pwd.getpwuid(os.geteuid()).pw_name
        yield Site("hdfs", {"base": "/files", "host": "127.0.0.1", "port": port, "user": user})


_SERVERS = {"local": _local, "s3": _s3, "azure": _azure, "ftp": _ftp, "sftp": _sftp, "hdfs": _hdfs}
