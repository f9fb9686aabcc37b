"""Looking into a store."""

import pytest

from reconciler.model.operations import WorkFailed


def content(store, path):
    with store.reading(path) as local:
        return local.read_bytes()


def everything(store, folder):
    found = []
    for name, is_folder, _ in store.list(folder):
        found += [f"{name}/{inner}" for inner in everything(store, f"{folder}/{name}") or [""]] if is_folder else [name]
    return sorted(found)


def refusal(action, *arguments):
    with pytest.raises(WorkFailed) as caught:
        action(*arguments)
    return caught.value


def failure_of(site, **changes):
    with pytest.raises(WorkFailed) as caught, site.open(**changes) as store:
        store.list()
    return caught.value
