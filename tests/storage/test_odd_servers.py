"""Replies that a service may give, though the usual test servers do not, are never taken for success or for nothing."""

import gzip
import random
import time

import pytest
from pyftpdlib.handlers import FTPHandler

from tests.storage.using import content, everything, failure_of, refusal
from tests.support.servers_http import Loopback, Reply
from tests.support.stores import SECRET, Site, secret_in

pytestmark = pytest.mark.slow


def s3_page(keys, more, token=""):
    entries = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys)
    after = token and f"<NextContinuationToken>{token}</NextContinuationToken>"
    return Reply(
        200, f"<ListBucketResult><IsTruncated>{more}</IsTruncated>{after}{entries}</ListBucketResult>".encode()
    )


def azure_page(names, marker=""):
    properties = "<Properties><Content-Length>1</Content-Length><BlobType>BlockBlob</BlobType></Properties>"
    blobs = "".join(f"<Blob><Name>{name}</Name>{properties}</Blob>" for name in names)
    body = f"<EnumerationResults><Blobs>{blobs}</Blobs><NextMarker>{marker}</NextMarker></EnumerationResults>"
    return Reply(200, body.encode(), {"content-type": "application/xml"})


@pytest.fixture
def at(new_store, tmp_path):  # `new_store` keeps the machine's own AWS settings out
    def at(type, server):
        secret, port = secret_in(tmp_path), server.url.rpartition(":")[2]
        settings = {
            "s3": {"base": "s3://files", "region": "us-east-1", "access_key": "test", "secret_key": secret},
            "azure": {"base": "files", "account": "test", "account_key": secret},
            "hdfs": {"base": "/", "host": "127.0.0.1", "port": port, "token": secret},
        }
        return Site(type, settings[type] | {"endpoint": server.url})

    return at


@pytest.mark.parametrize(
    ("type", "replies"),
    [
        ("s3", [s3_page("a", "true", "1"), s3_page("", "true", "2"), Reply(503, b""), s3_page("b", "false")]),
        ("azure", [azure_page("a", "1"), azure_page("", "2"), *[Reply(503, b"")] * 3, azure_page("b")]),
    ],
)
def test_a_listing_goes_on_past_an_empty_page_and_a_busy_server(at, type, replies, monkeypatch):
    ahead = iter(replies)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with Loopback(lambda _: next(ahead)) as server, at(type, server).open() as store:
        assert [entry.name for entry in store.list()] == ["a", "b"]


@pytest.mark.parametrize("type", ["s3", "azure", "hdfs"])
@pytest.mark.parametrize("body", [b"", b"<html><body>Sign in</body></html>", b"<ListBucketResult><Cont", b"{}"])
def test_a_200_that_is_no_listing_is_not_an_empty_folder(at, type, body):
    with Loopback(lambda _: Reply(200, body, {"content-type": "application/xml"})) as server:
        assert failure_of(at(type, server)).code == "store-error"


def test_a_listing_that_is_cut_with_no_way_to_go_on_is_refused(at):
    with Loopback(lambda _: s3_page("a", "true")) as server:
        assert "not a whole one" in failure_of(at("s3", server)).message


def test_a_redirect_from_webhdfs_to_a_login_is_no_empty_file_and_no_write(at, put):
    def answer(request):
        if request.query.get("op") == "MKDIRS":
            return Reply(200, {"boolean": True})
        return Reply(302, b"", {"location": f"{server.url}/login?delegation={SECRET}"})

    with Loopback(answer) as server, at("hdfs", server).open() as store:
        for failure in (refusal(content, store, "a.csv"), refusal(put, store, "a.csv", b"1")):
            assert "302" in failure.message and SECRET not in failure.message


def test_a_blob_with_a_content_encoding_comes_as_it_is_stored(new_store):
    from azure.storage.blob import ContentSettings

    packed = gzip.compress(random.Random(1).randbytes(9 << 20), 1)  # more than one request's worth
    with new_store("azure").open() as store:
        encoded = ContentSettings(content_encoding="gzip")
        store._driver._client.upload_blob(f"{store._driver.base[1:]}/a.csv.gz", packed, content_settings=encoded)
        assert content(store, "a.csv.gz") == packed


@pytest.fixture
def ftp(new_store, put):
    with new_store("ftp").open() as store:
        put(store, "in/a.csv", b"old")
        yield store


def answer_instead(monkeypatch, reply, when):
    """`when` gets the line that the client sent."""
    real = FTPHandler.pre_process_command

    def answer(handler, line, *more):
        return reply(handler) if when(line) else real(handler, line, *more)

    monkeypatch.setattr(FTPHandler, "pre_process_command", answer)


def test_ftp_logs_in_again_after_it_was_dropped_as_idle(ftp, monkeypatch):
    once = iter([True])
    answer_instead(monkeypatch, FTPHandler.handle_timeout, lambda _: next(once, False))
    assert content(ftp, "in/a.csv") == b"old" and next(once, None) is None


def test_ftp_lists_where_the_server_takes_the_option_for_a_name(ftp, monkeypatch):
    answer_instead(monkeypatch, lambda server: server.push_dtp_data(b"", cmd="LIST"), lambda line: line == "LIST -a")
    assert ftp.glob("**") == ["in/a.csv"]


def test_ftp_takes_no_files_found_for_an_empty_folder(ftp, monkeypatch):
    answer_instead(monkeypatch, lambda server: server.respond("450 No files found"), lambda line: "LIST" in line)
    assert ftp.list() == []


def test_ftp_refuses_a_listing_that_the_server_cut_short(ftp, monkeypatch):
    real = FTPHandler.respond

    def respond(handler, text, *more, **keywords):
        real(handler, text.replace("226 Transfer complete", "226 Output truncated to 1 matches"), *more, **keywords)

    monkeypatch.setattr(FTPHandler, "respond", respond)
    assert "lists only the first" in refusal(ftp.glob, "in/*").message


def test_ftp_does_not_pass_over_a_folder_that_it_may_not_enter(ftp, monkeypatch):
    def refuse(server):
        server.respond("550 Failed to change directory.")

    answer_instead(monkeypatch, refuse, lambda line: line.startswith("CWD") and line.endswith("/in"))
    assert "does not let this user into" in refusal(ftp.glob, "**").message


def test_a_server_that_never_renames_over_a_file_keeps_the_old_one_and_is_named(ftp, put, monkeypatch):
    answer_instead(monkeypatch, lambda server: server.respond("550 File exists"), lambda line: "RNTO" in line)
    assert "put a date in the path" in refusal(put, ftp, "in/a.csv").message
    assert everything(ftp, "in") == ["a.csv"] and content(ftp, "in/a.csv") == b"old"


def test_sftp_lets_nobody_else_read_a_private_file_while_it_arrives(new_store, put, monkeypatch):
    import paramiko

    site, modes, real = new_store("sftp"), [], paramiko.SFTPClient.put

    def watched(session, local, path):
        modes.append(real(session, local, path).st_mode & 0o777)

    monkeypatch.setattr(paramiko.SFTPClient, "put", watched)
    with site.open(permission="440") as store:
        put(store, "a")
    assert (modes, (site.disk / "a").stat().st_mode & 0o777) == ([0o600], 0o440)
