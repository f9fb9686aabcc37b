import random

import pytest

from reconciler.planning.edits import Version, three_way_state


def state(dev, prod):
    return three_way_state(*([Version(None if v == "-" else v) for v in side] for side in (dev, prod)))


@pytest.mark.parametrize(
    ("dev", "prod", "expected"),
    [
        ("-1", "-", "pending"),
        ("12", "1", "pending"),
        ("1-", "1", "pending"),
        ("123", "12", "pending"),
        ("121", "12", "pending"),
        ("-1-", "-1", "pending"),
        ("1", "12", "prod-ahead"),
        ("-", "-1", "prod-ahead"),
        ("12", "121", "prod-ahead"),
        ("12", "13", "conflict"),
        ("123", "132", "conflict"),
        ("123", "121", "conflict"),
    ],
)
def test_the_side_that_went_on_is_ahead(dev, prod, expected):
    assert state(dev, prod) == expected


def test_a_rollback_after_dev_came_back_to_the_same_version_is_in_doubt():
    dev = [Version("1"), Version("2", 1), Version("1", 2), Version("2", 3)]
    assert three_way_state(dev, [Version("1"), Version("2", 4), Version("1", 5)]) == "conflict"
    assert three_way_state(dev, [Version("1"), Version("2", 1), Version("1", 2)]) == "pending"


def simulated_states(seed, timed=True):
    """A revert-heavy history, in which the simulation knows who acted since the two sides last agreed."""
    chance = random.Random(seed)
    sides, acted = {"dev": [Version("0")], "prod": [Version("0")]}, set()
    for time in range(1, 13):
        dev, prod = sides["dev"], sides["prod"]
        side, digest = chance.choices(
            [
                ("dev", str(time)),
                ("dev", dev[-2:][0].digest),
                ("prod", dev[-1].digest),
                ("prod", f"fix{time}"),
                ("prod", prod[-2:][0].digest),
                ("dev", prod[-1].digest),
            ],
            [4, 3, 4, 1, 1, 1],
        )[0]
        if digest != sides[side][-1].digest:
            sides[side].append(Version(digest, time * timed))
            acted = set() if dev[-1].digest == prod[-1].digest else acted | {side}
            if acted:
                intent = "conflict" if len(acted) == 2 else "pending" if "dev" in acted else "prod-ahead"
                yield intent, three_way_state(dev, prod)


def test_commit_times_make_overwriting_a_hotfix_or_a_rollback_rarer():
    def overwrites(timed):
        states = [each for seed in range(1500) for each in simulated_states(seed, timed)]
        return sum(intent == "prod-ahead" and found == "pending" for intent, found in states) / len(states)

    assert overwrites(True) < min(0.002, overwrites(False) / 2)
