"""A file store is a Connection like any other."""

import pytest

from tests.support.team import table, task

STORE = (
    "{kind: Connection, name: drop, type: local, prod: {base: data/out}, dev: {base: data/try}, format: {type: csv}}"
)


@pytest.mark.slow
def test_a_store_is_published_and_only_then_browsed_in_prod(start):
    team = start()
    team.write({"data/out/feeds/a.csv": "id\n", "data/out/note\x1b[2J.txt": "hello", "data/try/b.csv": ""}, drop=STORE)

    assert "--env dev" in team.run("export", "browse", "drop", status=2).err
    assert "b.csv" in team.run("export", "browse", "drop", "--env", "dev").out
    assert team.publish().statuses == {"connection:drop": "published"}

    team.commit(drop=STORE.replace("data/out", "data/try"))
    shown = team.run("export", "browse", "drop").out
    assert "feeds/" in shown and "5 bytes" in shown and "b.csv" not in shown and "\x1b" not in shown
    assert team.json("export", "browse", "drop", "feeds")["entries"] == [
        {"name": "a.csv", "is_folder": False, "size": 3}
    ]
    assert "`base`" in team.run("export", "browse", "drop", "../try", status=1).err
    assert "not a file store" in team.run("export", "browse", "warehouse", status=2).err


def test_check_refuses_tables_on_a_store_and_settings_that_cannot_work(start):
    team = start(bootstrap=False)
    team.write(
        drop=STORE,
        orders=table("orders", connection="drop"),
        daily=task("daily", "select 1 as n", connection="drop"),
        packed=STORE.replace("drop", "packed").replace("csv", "csv, compression: snappy"),
        keyless="{kind: Connection, name: keyless, type: sftp, prod: {base: a, host: h, user: u}}",
        plain="{kind: Connection, name: plain, type: s3, prod: {base: b, access_key: a, secret_key: hunter2}}",
    )

    said = team.json("check", status=1)

    errors = {finding["id"]: finding["message"] for finding in said["findings"] if finding["severity"] == "error"}
    assert "file store" in errors["default/orders"] and "file store" in errors["default/daily"]
    assert "snappy" in errors["connection:packed"] and "host_key" in errors["connection:keyless"]
    assert "secret_key" in errors["connection:plain"] and "hunter2" not in said.text
    assert "connection:drop" not in errors
