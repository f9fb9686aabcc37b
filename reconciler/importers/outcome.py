"""What an import did, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from reconciler.importers.placing import NewFile
from reconciler.model.diagnostics import Finding, has_errors
from reconciler.views.words import counted, printable

_HEADINGS = {"skipped": "Skipped", "not-carried-over": "Not carried over", "unreadable": "Could not be read"}


class ImportReport(NamedTuple):
    written: list[NewFile]
    findings: list[Finding]
    found: int  # tables and views, with those that were there already

    @property
    def failed(self) -> bool:
        return has_errors(self.findings) or not self.found

    def as_json(self) -> dict[str, Any]:
        written = [
            {"id": file.id, "kind": file.kind, "file": file.path, "source": file.origin and file.origin._asdict()}
            for file in self.written
        ]
        keys = ("code", "severity", "message", "fix", "file", "line")
        findings = [{key: getattr(finding, key) for key in keys} for finding in self._by_place()]
        return {"written": written, "findings": findings}

    def as_text(self) -> str:
        width = max((len(file.id) for file in self.written), default=0)
        sections = [[f"+ {file.kind:<7}  {file.id:<{width}}  {file.path}" for file in self.written]]
        for code, heading in _HEADINGS.items():
            if listed := list(_listed([finding for finding in self._by_place() if finding.code == code])):
                sections.append([f"{heading}:", *listed])
        sections.append([self._summary()])
        return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)

    def _by_place(self) -> list[Finding]:
        return sorted(self.findings, key=lambda finding: (finding.file or "", finding.line or 0))

    def _summary(self) -> str:
        if not self.found:
            return "Wrote nothing: found no table, view or query to import."
        kinds = Counter(file.kind for file in self.written)
        counts = ", ".join(counted(number, kind) for kind, number in kinds.items())
        return f"Wrote {counts}. Next: `reconcile check`." if counts else "Wrote nothing."


def _listed(findings: list[Finding]) -> Iterator[str]:
    """Yield one line for all the findings that say the same about one file."""
    lines: dict[tuple[str | None, str, str], dict[str, None]] = {}
    for finding in findings:
        lines.setdefault((finding.file, finding.message, finding.fix), {})[str(finding.line)] = None
    for (file, message, fix), (first, *others) in lines.items():
        also = f" (also line{'s' * (len(others) > 1)} {', '.join(others)})" if others else ""
        yield f"  {file}{'' if first == '0' else f':{first}'}: {message}{also}"
        if fix:
            yield f"    fix: {fix}"
