"""Refuses a delivery whose masked values would not join with those of the destination's last delivery."""

import json
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from reconciler.engines.base.state_tables import StateTables
from reconciler.forges.ci import ci_job
from reconciler.masking.key import KEY_VARIABLE, MaskKey
from reconciler.model.operations import LoadOptions, WorkFailed
from reconciler.model.transfers import MANIFEST, Export
from reconciler.storage import Store
from reconciler.transfer.endpoints import Endpoints

_KEY_RECORD = "mask key"  # the name under which `_reconcile.loads` keeps the key's id for an exported table
_MOST_FOLDERS = 20  # that are searched for an earlier manifest, where the path has a parameter


def check_key(export: Export, endpoints: Endpoints, key: MaskKey) -> None:
    """Raise WorkFailed unless this export may deliver values that were masked with `key`."""
    if not key.is_shared and ci_job(os.environ):
        raise WorkFailed(
            "mask-key",
            f"{KEY_VARIABLE} is not set, and a key that this CI job makes would be lost with it, so no later delivery "
            f"would join with this one. Keep the key as a secret of your CI, and give it to the job as {KEY_VARIABLE}.",
            "conditions",
        )
    if export.mask_key_id:
        wanted, where = {export.mask_key_id}, f"The `mask_key_id` of {export.id} asks for"
    else:
        wanted, where = _last_key_ids(export, endpoints), f"The last delivery of {export.id} was masked with"
    if others := sorted(wanted - {key.id}):
        origin = KEY_VARIABLE if key.is_shared else "this clone's own key"
        raise WorkFailed(
            "mask-key",
            f"{where} the key {others[0]}, but {origin} has the id {key.id}, so the masked values would not join. "
            f"Set {KEY_VARIABLE} to the key {others[0]}; if a clone made that key, it is the text of "
            f'.git/reconcile/mask.key there. To change the key on purpose, release `mask_key_id: "{key.id}"` '
            f"in {export.id}.",
            "conditions",
        )


def key_record(key: MaskKey) -> LoadOptions:
    """Return the options that store the key's id with an exported table's rows, since a table has no manifest."""
    return LoadOptions(_KEY_RECORD, again=True, outputs={"mask_key_id": f"SELECT '{key.id}' AS id"})


def _last_key_ids(export: Export, endpoints: Endpoints) -> set[str]:
    if not export.tables():
        return set(filter(None, [_last_manifest(export, endpoints.store(export.target)).get("mask_key_id")]))
    database = endpoints.transfer(export.target).database
    state = StateTables(database)
    records = [state.loaded(table, _KEY_RECORD) for _, table in export.tables()] if state.is_set_up() else []
    return {id for record in records if record and (id := record.outputs.get("mask_key_id"))}


def _last_manifest(export: Export, store: Store) -> dict[str, Any]:
    """Return the manifest in this run's folder, or else in the export's folder that comes last by name."""
    if manifest := _manifest_in(store, export.path):
        return manifest
    earlier = islice(_folders(store, "", export.path_pattern), _MOST_FOLDERS)
    manifests = (_manifest_in(store, folder) for folder in earlier if folder != export.path)
    return next((manifest for manifest in manifests if manifest.get("export") == export.id), {})


def _folders(store: Store, within: str, pattern: Sequence[str]) -> Iterator[str]:
    """Yield the folders that match a pattern, in descending order of name."""
    if not pattern:
        yield within.rstrip("/")
    elif "*" not in pattern[0]:
        yield from _folders(store, f"{within}{pattern[0]}/", pattern[1:])
    else:
        try:
            entries = store.list(within)
        except WorkFailed as failure:
            if failure.code == "missing-file":
                return
            raise
        for name, is_folder, _ in reversed(entries):
            if is_folder and fnmatchcase(name, pattern[0].replace("[", "[[]")):
                yield from _folders(store, f"{within}{name}/", pattern[1:])


def _manifest_in(store: Store, folder: str) -> dict[str, Any]:
    try:
        with store.reading(f"{folder}/{MANIFEST}") as local:
            found = json.loads(local.read_bytes())
    except ValueError:
        return {}
    except WorkFailed as failure:
        if failure.code == "missing-file":
            return {}
        raise
    return found if isinstance(found, dict) else {}
