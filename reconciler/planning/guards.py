"""Refuses edits that are valid, but would lose data or publish a secret."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from reconciler.expressions.literal_secrets import literal_secrets
from reconciler.model.diagnostics import Fault, Finding
from reconciler.model.facts import Provision, declaration_key, name_in, split_table_key
from reconciler.model.objects import CONFIG_FILE, CONFIG_ID, Object
from reconciler.model.plans import Edit
from reconciler.model.repo_state import RepoState, facts_in, provision_of
from reconciler.model.tables import predecessors
from reconciler.planning.edits import table_directives
from reconciler.planning.jobs import job_faults
from reconciler.sql.dialects.types import widens


def guard_findings(base: RepoState, candidate: RepoState, edit: Edit) -> Iterator[Finding]:
    if edit.after and edit.after.problems:
        yield from (replace(problem, id=edit.id, caused_by=(edit.id,)) for problem in edit.after.problems)
    elif edit.after:
        if not facts_in(candidate, edit.id).has_errors():  # a mistyped type would look like a narrower one
            yield from map(edit.after.report, data_loss(base, candidate, edit))
        yield from map(edit.after.report, job_faults(base, candidate, edit))
        yield from map(edit.after.report, _new_secrets(edit.before, edit.after))
        former = edit.after.directives.renamed_from
        if edit.type == "new" and former and base.object(former) and candidate.object(former):
            message = f"{edit.id} is renamed from {former}, which is still defined, and would keep the rows"
            fix = f"release the rename first and a new {former} after it, or remove `renamed_from`"
            yield edit.after.report(Fault("data-loss", message, fix, field="renamed_from"))
    elif edit.id == CONFIG_ID:
        yield edit.latest.report(Fault("protected", f"{CONFIG_FILE} cannot be deleted", "restore it"))
    elif edit.latest.spec.get("protect") is True:
        fix = "restore it, publish it with `protect: false`, and delete it in a later release"
        yield edit.latest.report(Fault("protected", f"{edit.id} is protected from deletion", fix, field="protect"))
    else:
        yield from map(edit.latest.report, job_faults(base, candidate, edit))


def _new_secrets(before: Object | None, after: Object) -> Iterator[Fault]:
    """Refuse the literal secrets that an edit adds. One that is on prod already must not block other edits."""
    found = literal_secrets(after)
    known = {secret for _, secret in literal_secrets(before)} if found and before else ()
    for field in dict.fromkeys(field for field, secret in found if secret not in known):
        how = "put ${NAME} in its place, with `params: {NAME: {env: VARIABLE}}`"
        if field.startswith("params.") or after.project is None:
            how = "write {env: VARIABLE} as the value, or choose another name if it is no secret"
        elif field.startswith(("options.", "batch.")):
            how = "write {env: VARIABLE} as the option's whole value"
        fix = f"{how}; and change the secret if it was ever committed"
        yield Fault("invalid-definition", f"`{field}` of {after.id} holds a literal secret", fix, field=field)


def data_loss(base: RepoState, candidate: RepoState, edit: Edit) -> Iterator[Fault]:
    old, new = facts_in(base, edit.old_id).owned_tables(), facts_in(candidate, edit.id).owned_tables()
    for key, former in predecessors(list(new), list(old)).items():
        if old[former].storage == "accumulates" and new[key].storage != "elsewhere":
            yield from _losses(edit, old[former], new[key])
    formerly = predecessors(list(new), list(old))
    for key, provision in facts_in(candidate, edit.id).without_aliases().items():
        if provision.replaces_by is not None:
            yield from _discarded_rows(base, edit, formerly.get(key, key), provision)


def _ways_to_replace(state: RepoState, key: str) -> set[tuple[str, ...]]:
    """Return the `replaces_by` of each of a table's writers that replaces rows."""
    return {by for id in state.providers(key) if (by := facts_in(state, id).provides[key].replaces_by) is not None}


def _discarded_rows(base: RepoState, edit: Edit, key: str, new: Provision) -> Iterator[Fault]:
    """Refuse an edit whose next run would replace rows that none of the table's writers would have replaced so far."""
    table = provision_of(base, key)
    is_only_declared = (
        len(base.providers(key)) == 1
        and declaration_key(*split_table_key(key)) in facts_in(base, next(iter(base.providers(key)))).provides
    )
    if table is None or table.storage != "accumulates" or (is_only_declared and not new.owns):
        return  # a Table that gets its first writer was declared to be filled
    directives = table_directives(edit, table)
    matched = {directives.column_renames.get(name, name) for name in new.replaces_by or ()}
    if any(matched.issuperset(each) for each in base.remembered(_ways_to_replace, key)):
        return
    if directives.allow_data_loss and table.types().keys() <= directives.allow_data_loss.keys():
        return
    which = f"those with the same {', '.join(new.replaces_by)} as a new row" if new.replaces_by else "them all"
    message = f"{name_in(key)} holds rows that no run can rebuild, and the next run of {edit.id} would replace {which}"
    columns = ", ".join(table.types()) or "COLUMNS"
    fix = f"keep its mode and key or, if that is meant, add `allow_data_loss: [{columns}]` in this change"
    yield Fault("data-loss", message, fix, field="mode")


def narrowings(base: RepoState, candidate: RepoState, edit: Edit) -> Iterator[Fault]:
    """Yield those of `data_loss`'s errors that are about a narrower type."""
    old, new = facts_in(base, edit.old_id).owned_tables(), facts_in(candidate, edit.id).owned_tables()
    for key, former in predecessors(list(new), list(old)).items():
        yield from _losses(edit, old[former], new[key], with_drops=False)


def _losses(edit: Edit, old: Provision, new: Provision, *, with_drops: bool = True) -> Iterator[Fault]:
    directives = table_directives(edit, old)
    renamed = {was: to for to, was in directives.column_renames.items()}
    kept = {} if new.storage == "view" else new.types()
    for name, was in old.types().items():
        now = renamed.get(name, name)
        if name in directives.allow_data_loss or (now not in kept and (new.open or new.columns is None)):
            continue  # where the new shape is not known, the database has the last word
        if now not in kept and with_drops:
            what = f"drop column {name}"
        elif was and (to := kept.get(now)) and not widens(was, to, new.dialect):
            what = f"narrow column {name} from {was} to {to}"
        else:
            continue
        fix = f"if that is meant, add `allow_data_loss: [{name}]` in this change; for a rename, use `renamed_from`"
        if name in edit.latest.directives.allow_data_loss:
            fix = f"its `allow_data_loss` is left from an earlier change: write `{{column: {name}, reason: ...}}` anew"
        elif edit.before == edit.after:
            fix = f"list the columns of {edit.id} in its SQL, and add `allow_data_loss: [{name}]` in the same change"
        yield Fault(
            "data-loss", f"{edit.id} holds rows that no run can rebuild, and would {what}", fix, field="columns"
        )


def likely_renames(base: RepoState, candidate: RepoState, edits: Collection[Edit]) -> Iterator[Finding]:
    """Warn of a delete and a create of one kind whose tables have the same columns, or whose definitions are equal."""

    def likeness(state: RepoState, obj: Object) -> object:
        facts = facts_in(state, obj.id)
        table = facts.owned_table()
        return obj.kind, tuple(sorted(table.types().items(), key=str)) if table and table.columns else facts.behaviour

    deleted = defaultdict[object, list[str]](list)
    for edit in (edit for edit in edits if edit.type == "delete"):
        deleted[likeness(base, edit.latest)].append(edit.id)
    for edit in (edit for edit in edits if edit.type == "new" and deleted and not edit.latest.problems):
        if len(alike := deleted.get(likeness(candidate, edit.latest), [])) == 1:
            message = f"{edit.id} is new and {alike[0]} is deleted, which looks like a rename"
            fix = f"if it is one, add `renamed_from: {alike[0]}`, which keeps its rows and its history"
            yield edit.latest.report(Fault("likely-rename", message, fix, "warning"))


def too_many_deletes(
    edits: Collection[Edit], governing: RepoState, candidate: RepoState, base: RepoState
) -> Iterator[Finding]:
    """Refuse more deletes than `governing` allows. `candidate` may hold the edits of later releases too."""
    doomed = tuple(edit.id for edit in edits if edit.type == "delete")
    config = governing.object(CONFIG_ID)
    if config and len(doomed) > (limit := config.spec["max_deletes"]):
        message = f"this release deletes {len(doomed)} objects, and `max_deletes` is {limit}"
        fix = f"release fewer at a time, or raise `max_deletes` in {CONFIG_FILE}"
        yield config.report(Fault("too-many-deletes", message, fix, field="max_deletes"), doomed)
    elif config and _deletes_everything(edits, base, candidate):
        message = "this release deletes every table and task, as when a generator has written empty files"
        fix = "restore them or, if that is meant, keep one for now and delete it in a release of its own"
        yield config.report(Fault("too-many-deletes", message, fix), doomed)


def _deletes_everything(edits: Collection[Edit], base: RepoState, candidate: RepoState) -> bool:
    def is_table_or_task(state: RepoState, id: str) -> bool:
        facts = facts_in(state, id)
        return facts.runs != "never" or bool(facts.owned_tables())

    doomed = {edit.id for edit in edits if edit.type == "delete" and is_table_or_task(base, edit.id)}
    return (
        len(doomed) > 1
        and not any(is_table_or_task(candidate, id) for id in candidate.ids())
        and not any(is_table_or_task(base, id) for id in base.ids() if id not in doomed)
    )
