"""The executor of a ScriptTask. The script gets a scratch folder and a process group, and neither outlives it."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reconciler.model.operations import LoadResult, RunScript, WorkFailed
from reconciler.running.job_executor import Attempt
from reconciler.sessions.watchdog import Watchdog

_LOG_BYTES = 1_000_000
_OUTPUT_BYTES = 100_000
_GRACE_SECONDS = 3.0
_BASE_VARIABLES = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|HOSTNAME|TMPDIR|TZ|LANG|LANGUAGE|LC_\w+|LD_LIBRARY_PATH|PYTHONPATH"
    r"|(?i:(?:http|https|ftp|all|no)_proxy)"
    r"|SSL_CERT_FILE|SSL_CERT_DIR|REQUESTS_CA_BUNDLE|CURL_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)
_SET_BY_THE_SHELL = {"PWD", "OLDPWD", "SHLVL", "IFS", "_"}
# It leads the group, and kills it when its input ends, as that does even if this process is killed.
_GUARD = "trap '' TERM; read -r _; kill -s KILL 0"


def execute(work: RunScript, attempt: Attempt) -> LoadResult:
    run = attempt.run
    with attempt.pool.locked_for_script(next(iter(run.addresses.values()), None)):
        outputs = run_script(work, attempt.workspace.root, attempt.watchdog, run.job.timeout, attempt.log)
    run.secrets.refuse_in(outputs)
    return LoadResult(outputs=dict(outputs))


def run_script(
    script: RunScript, root: Path, watchdog: Watchdog, timeout: float | None, log: Callable[[str], None]
) -> dict[str, str]:
    """Run the script, and return the outputs that it reported."""
    with tempfile.TemporaryDirectory(prefix="reconcile-run-", ignore_cleanup_errors=True) as name:
        folder, printed, reported = (Path(name, part) for part in ("work", "log", "output"))
        own = {"RECONCILE_OUTPUT": str(reported), "RECONCILE_ROOT": str(root), "PYTHONUNBUFFERED": "1"}
        environment = _from_host(script, log) | script.environment | own
        _refuse_withheld_variables(script, environment)
        try:
            _lay_out(script, folder)
            reported.touch()
            _run(script, folder, environment, printed, watchdog, timeout)
            return _outputs(reported, script.outputs)
        except (OSError, ValueError) as error:
            raise WorkFailed("script-failed", f"The script could not run: {error}.") from None
        finally:
            with suppress(OSError):
                log(_tail(printed))


def _from_host(script: RunScript, log: Callable[[str], None]) -> dict[str, str]:
    """Return the host's variables that a script gets: a small base, and those that it lists under `env`."""
    if unset := [name for name in script.host_variables if name not in os.environ]:
        log(f"Listed under `env`, and not set on this host: {', '.join(unset)}.")
    return {
        name: value
        for name, value in os.environ.items()
        if name in script.host_variables or _BASE_VARIABLES.fullmatch(name)
    }


def _refuse_withheld_variables(script: RunScript, environment: dict[str, str]) -> None:
    """A shell takes a missing variable for empty text, so `rm -r "$DATA_DIR/"*` must not run without its variable."""
    withheld = os.environ.keys() - environment.keys() - _SET_BY_THE_SHELL
    if names := ", ".join(name for name in script.expanded_variables if name in withheld):
        message = (
            f"The script uses this host's {names}, which it does not list and would find empty. Add `env: [{names}]`."
        )
        raise WorkFailed("script-failed", message, "conditions")


def _lay_out(script: RunScript, folder: Path) -> None:
    folder.mkdir()
    for path, content in script.files.items():
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        if content.startswith(b"#!"):
            file.chmod(0o700)


def _run(
    script: RunScript,
    folder: Path,
    environment: dict[str, str],
    printed: Path,
    watchdog: Watchdog,
    timeout: float | None,
) -> None:
    command = [sys.executable, f"./{script.python}"] if script.python else ["/bin/sh", "-ec", script.command or ""]
    with _process_group() as (group, end), watchdog.timed(end, timeout) as deadline, printed.open("wb") as log:
        status = subprocess.call(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=group
        )
        if status or deadline.has_expired:  # it may have caught the signal, and left with its work half done
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise WorkFailed("script-failed", f"The script {how}.")


@contextmanager
def _process_group() -> Iterator[tuple[int, Callable[[], None]]]:
    """Yield a new process group's id, and a function that sends it SIGTERM and, if called much later, SIGKILL."""
    asked: list[float] = []

    def send(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(guard.pid, number)

    def end() -> None:
        if not asked:
            asked.append(time.monotonic())
            send(signal.SIGTERM)
        elif time.monotonic() - asked[0] > _GRACE_SECONDS:
            send(signal.SIGKILL)

    with subprocess.Popen(["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, env={}, process_group=0) as guard:
        try:
            yield guard.pid, end
        finally:
            send(signal.SIGKILL)


def _tail(file: Path) -> str:
    with file.open("rb") as stream:
        if (excess := file.stat().st_size - _LOG_BYTES) <= 0:
            return stream.read().decode(errors="replace")
        stream.seek(excess)
        stream.readline()  # it may begin in the middle of a secret
        return f"[the first {stream.tell():,} bytes are left out]\n{stream.read().decode(errors='replace')}"


def _outputs(file: Path, declared: tuple[str, ...]) -> dict[str, str]:
    if file.stat().st_size > _OUTPUT_BYTES:
        raise WorkFailed("invalid-output", f"The script wrote over {_OUTPUT_BYTES:,} bytes of outputs. Use a table.")
    found = {}
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").split("\n"), 1):
        name, equals, value = line.partition("=")
        if line.strip() and not (equals and name in declared):
            fix = f"Write NAME=VALUE, with a name from `outputs`: {', '.join(declared) or 'it has none'}."
            raise WorkFailed("invalid-output", f"Line {number} of the script's RECONCILE_OUTPUT is no output. {fix}")
        if equals:
            found[name] = value
    return found
