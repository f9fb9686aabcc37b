"""What `apply` did, the history of it, one version's story, and how the databases have drifted since."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from reconciler.model.builds import BuildResult
from reconciler.model.results import Drifted, Release, Result, Run, Stage, VersionReport
from reconciler.views.builds import build_lines
from reconciler.views.runs import offending_blocks, run_json, run_lines
from reconciler.views.terminal import (
    aligned,
    bold,
    by_count,
    counted,
    dim,
    hanging,
    indented,
    listed,
    paint,
    paragraphs,
    printable_lines,
    short_time,
    sign,
    titled,
    toned,
    with_messages,
)

_HISTORY = ("AT (UTC)", "OBJECT", "KIND", "VERSION", "CHANGE", "STATUS", "RELEASE", "PUBLISHER", "APPROVERS")
_RETRY = "What failed or was cancelled is retried by the next `reconcile apply`, or by `reconcile republish ID`."
_ADOPT = "What is unapproved stays out. Revert it on prod, or get it reviewed with `reconcile propose --adopt`."


def results_text(
    results: Sequence[Result],
    runs: Sequence[Run] = (),
    builds: Sequence[BuildResult] = (),
    build_runs: Sequence[Run] = (),
    *,
    dry_run: bool = False,
) -> str:
    if not (results or runs or builds):
        return bold("Nothing to publish.")
    headlines = aligned(_headline(result, dry_run) for result in results)
    releases = [
        titled(_release_words(release), [line for result, head in members for line in (head, *_why_not(result))])
        for release, members in groupby(zip(results, headlines, strict=True), key=lambda pair: pair[0].release)
    ]
    statuses = {result.status for result in results}
    closing = [bold(_total(results, runs, dry_run))]
    closing += [_RETRY] if statuses & {"failed", "cancelled"} and not dry_run else []
    closing += [_ADOPT] if "unapproved" in statuses else []
    return paragraphs(
        *releases,
        titled("Rows", build_lines(builds)),
        titled("Runs", run_lines(runs)),
        *offending_blocks([*build_runs, *runs]),
        closing,
    )


def results_json(results: Sequence[Result], runs: Sequence[Run] = ()) -> dict[str, Any]:
    return {"results": [_result_json(result) for result in results], "runs": [run_json(run) for run in runs]}


def history_text(results: Sequence[Result]) -> str:
    if not results:
        return "No results."
    rows = (
        [
            paint(short_time(result.at)),
            bold(result.id),
            paint(result.kind),
            _version(result),
            toned(result.change),
            toned(result.status),
            paint(result.release.name),
            paint(result.release.publisher),
            paint(listed(result.release.approvers, 3)),
        ]
        for result in results
    )
    return paragraphs(aligned(rows, _HISTORY), [dim("`reconcile show ID[@VERSION]` gives the stages and definition.")])


def version_text(report: VersionReport, definition_yaml: str) -> str:
    result, release = report.result, report.result.release
    facts = {
        "file": report.file,
        "renamed from": result.renamed_from,
        "release": release.name,
        "pull request": release.pull_request and f"#{release.pull_request} {release.url}".strip(),
        "commit": release.commit,
        "publisher": release.publisher,
        "approvers": ", ".join(release.approvers),
        "at": result.at,
        "versions": ", ".join(map(str, report.versions)),
    }
    name = result.id if result.version is None else f"{result.id}@{result.version}"
    heading = f"{bold(name)}  {paint(result.kind)}  {toned(result.status)}, {'live' if report.live else 'not live'}"
    stages = [([paint(stage.stage), toned(stage.status)], stage.message) for stage in result.stages]
    return paragraphs(
        [heading, *indented(aligned([dim(label), paint(value)] for label, value in facts.items() if value))],
        titled("Stages", with_messages(stages)),
        titled("Latest runs", run_lines(report.runs)),
        titled("Definition", printable_lines(definition_yaml) if definition_yaml else []),
    )


def version_json(report: VersionReport) -> dict[str, Any]:
    return {
        **_result_json(report.result),
        "live": report.live,
        "versions": list(report.versions),
        "file": report.file,
        "definition": report.definition,
        "runs": [run_json(run) for run in report.runs],
    }


def _result_json(result: Result) -> dict[str, Any]:
    release = result.release
    return {
        "id": result.id,
        "kind": result.kind,
        "change": result.change,
        "status": result.status,
        "version": result.version,
        "release": release.name,
        "publisher": release.publisher,
        "approvers": list(release.approvers),
        "at": result.at,
        "stages": [_stage_json(stage) for stage in result.stages],
        "pull_request": release.pull_request,
        "commit": release.commit,
        "project": result.project,
        "digest": result.digest,
        "message": result.message,
        "renamed_from": result.renamed_from,
    }


def _stage_json(stage: Stage) -> dict[str, str]:
    name = stage.stage
    return {"stage": name, "name": name, "status": stage.status, "message": stage.message, "code": stage.code}


def _release_words(release: Release) -> str:
    source = f"#{release.pull_request}" if release.pull_request else release.commit[:8]
    return (
        f"Release {release.name}{f' ({source})' if source else ''}"
        + (f" by {release.publisher}" if release.publisher else "")
        + (f", approved by {listed(release.approvers)}" if release.approvers else "")
    )


def _headline(result: Result, dry_run: bool) -> list[str]:
    status = "would publish" if dry_run and result.status == "published" else result.status
    note = "refreshed" if result.change == "refreshed" else f"was {result.renamed_from}" if result.renamed_from else ""
    name = f"{sign(result.change)} {bold(result.id)}"
    return [name, paint(result.kind), _version(result), toned(result.status, status), dim(note)]


def _version(result: Result) -> str:
    return "" if result.version is None else f"v{result.version}"


def _why_not(result: Result) -> list[str]:
    lines = []
    for stage in result.stages:
        if stage.status == "failed":
            label = f"{stage.stage} [{stage.code}]:" if stage.code else f"{stage.stage}:"
            lines += hanging(f"    {toned(result.status, label)} ", stage.message)
    return lines


def _total(results: Sequence[Result], runs: Sequence[Run], dry_run: bool) -> str:
    outcome = by_count("to publish" if dry_run and r.status == "published" else r.status for r in results)
    total = f"{'Dry run, nothing was changed' if dry_run else 'Apply'}: {outcome or 'nothing to publish'}."
    return total + (f" Runs: {by_count(run.status for run in runs)}." if runs else "")


def drift_text(drifted: Sequence[Drifted]) -> str:
    if not drifted:
        return "No drift: the databases have what is live."
    rows = [[paint(each.id), paint(each.drift.table), paint(each.drift.message), _state(each)] for each in drifted]
    repaired = sum(each.repaired for each in drifted)
    total = f"Drift: {counted(len(drifted), 'difference')}" + (f", {repaired} repaired." if repaired else ".")
    if any(each.drift.repairable and not each.repaired for each in drifted):
        total += " `reconcile apply --repair` restores those that are repairable."
    if any(not each.drift.repairable for each in drifted):
        total += " Fix the rest in the database, or release a definition that matches it."
    return "\n".join([*aligned(rows, ("OBJECT", "TABLE", "DIFFERENCE", "STATE")), "", total])


def drift_json(drifted: Sequence[Drifted]) -> list[dict[str, Any]]:
    return [
        {
            "id": id,
            "table": str(drift.table),
            "code": drift.code,
            "column": drift.column,
            "message": drift.message,
            "repairable": drift.repairable,
            "repaired": repaired,
        }
        for id, drift, repaired in drifted
    ]


def _state(each: Drifted) -> str:
    if each.repaired:
        return paint("repaired", fg="green")
    return paint("repairable", fg="yellow") if each.drift.repairable else paint("left as it is", fg="red")
