"""`serve` is killed at random moments under steady writes. STREAM_KILLS says how often, and STREAM_SEED when."""

import os
import random
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.servers import wait_until
from tests.support.streams import start_between, statuses, stream

pytestmark = pytest.mark.slow

KILLS, SEED = int(os.environ.get("STREAM_KILLS", 3)), int(os.environ.get("STREAM_SEED", 1))
ACCOUNTS, TOTAL = 2000, 2000 * 100
OPEN = {"table": "shop.events", "target": "raw.events", "steps": [{"filter": "state < 2"}]}


def write_once(cursor, chance, number):
    """One transaction. The accounts' total never changes."""
    giver, taker, event = chance.randrange(ACCOUNTS), chance.randrange(ACCOUNTS), chance.randint(number - 300, number)
    for statement in (
        "begin",
        f"update shop.accounts set balance = balance - 7 where id = {giver}",
        f"insert into shop.events values ({number}, {chance.randrange(3)}, '{chance.randbytes(9).hex()}')",
        chance.choice(
            [
                f"update shop.events set state = {chance.randrange(3)} where id = {event}",
                f"update shop.events set id = -id where id = {event} and id > 0",
                f"delete from shop.events where id = {event}",
            ]
        ),
        f"update shop.accounts set balance = balance + 7 where id = {taker}",
        "rollback" if chance.random() < 0.1 else "commit",
    ):
        cursor.execute(statement)


@contextmanager
def steady_writes(source):
    stopping, written = threading.Event(), []

    def write():
        chance = random.Random(SEED)
        with closing(source.connect()) as connection:
            while not stopping.wait(0.01):
                write_once(connection.cursor(), chance, len(written) + 1)
                written.append(None)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield written
        assert writer.is_alive()
    finally:
        stopping.set()
        writer.join()


def test_killed_at_random_moments_it_ends_equal_to_its_source(start, source, duck, spawn):
    source.sql(
        "create table shop.accounts (id int primary key, balance int)",
        "create table shop.events (id int primary key, state int, note text)",
        f"insert into shop.accounts values {', '.join(f'({n}, 100)' for n in range(ACCOUNTS))}",
    )
    team = start_between(start, source, duck, live=stream({"table": "shop.accounts", "target": "raw.accounts"}, OPEN))
    chance, copies, seen = random.Random(SEED), 0, set()
    with steady_writes(source) as written:
        for kill in range(KILLS):
            serving = spawn(team, "serve", "--port", 0, "--no-apply")
            if kill == 0:
                serving.until("is copying")
            elif chance.random() < 0.5:  # a round takes a small part of each second, so aim at one
                serving.until("Serving")
                while not _is_open(duck, serving):
                    time.sleep(0.002)
                time.sleep(chance.uniform(0, 0.15))
            else:
                serving.until("is up to date")
                time.sleep(chance.uniform(0, 1.3))
            serving.kill()
            assert "warning" not in serving.said
            copies += serving.said.count("is copying all of shop.accounts") if seen - {0} else 0
            assert duck.sql("select count(*), sum(balance) from raw.accounts") in ([(0, None)], [(ACCOUNTS, TOTAL)])
            seen.add(duck.sql("select coalesce(max(abs(id)), 0) from raw.events")[0][0])
    serving, ended = spawn(team, "serve", "--port", 0, "--no-apply"), time.time()
    wait_until(lambda: (statuses(team)["default/live"].lag_seconds or 1e9) < time.time() - ended - 1, "a last round")
    assert serving.stop() == 0

    print(f"{KILLS} kills, {len(written)} transactions, {len(seen)} different moments left in the target")
    assert copies == 0  # a restart goes on from its place
    assert duck.rows("raw.accounts") == source.rows("shop.accounts")
    assert duck.rows("raw.events") == source.rows("shop.events where state < 2") != []


def _is_open(duck, serving):
    assert serving.process.poll() is None, serving.said
    files = Path(f"/proc/{serving.process.pid}/fd")
    with suppress(FileNotFoundError):  # one was closed meanwhile
        return not files.is_dir() or any(each.resolve() == duck.path for each in files.iterdir())
