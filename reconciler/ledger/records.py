"""What the ledger's files hold. This is a stored format: fields are only ever added, with defaults."""

from msgspec import Struct
from msgspec.structs import replace

from reconciler.definitions import with_defaults, without_defaults
from reconciler.model.objects import Directives, Object
from reconciler.model.plans import Verdict
from reconciler.model.results import Release, Result
from reconciler.model.tables import Relation

FIRST_FORMAT = 1
MARKS_FORMAT = 2  # adds the folder `marks`. A reader that passed over it would export old rows unmasked
FORMAT = 3  # counts switches. A writer that dropped the count would make every run seem outdated


class FailedBuild(Struct, frozen=True):
    """A build that failed. `serve` does not repeat it while its version and its inputs are the same."""

    code: str
    message: str
    fails_live_too: bool = False


class Header(Struct, frozen=True):
    """The state of the ledger as a whole: `ledger.json`."""

    format: int
    root: str  # the folder of reconcile.yaml in the repository
    examined: str  # the last commit of prod that was judged
    paths: tuple[str, ...]  # where approved definitions live
    releases: int = 0
    batches: int = 0  # files of results
    intent: tuple[str, ...] = ()  # an apply was publishing these, and has not said that it finished
    rebuilt_only: tuple[str, ...] = ()  # those of them whose live version was being rebuilt, while an edit is held back
    unmasking: tuple[str, ...] = ()  # the objects whose approved versions say `mask: unmasked`
    # The projects of the objects whose approved versions name a masking rule, by id. None until they are looked for.
    masking: dict[str, str] | None = None
    databases: dict[str, str] = {}  # by Connection, a hash of the identity that its database last gave to an apply
    published_to: dict[
        str, str
    ] = {}  # the same for each server as it was last published to, so that a sandbox knows it
    unrun: dict[str, str] = {}  # the owed runs: ids that run once and have yet to, each with its publish token
    restating: dict[str, str] = {}  # the approved objects whose `restate` computes old rows again, with their projects
    switch: int = 0  # counts the switches. Each stores its number with the tables that it changes, as their version
    settled: int = 0  # the last switch before the one that `intent` is about
    first_loads: tuple[str, ...] = ()  # the new Pipelines and Streams that have yet to make theirs
    requested_runs: tuple[str, ...] = ()  # those that an `apply --run` has yet to start
    staging: tuple[str, ...] = ()  # the Connections that may have staged tables
    kept_until: dict[str, float] = {}  # by Connection, when its next kept table expires, in seconds since 1970
    failed_builds: dict[str, FailedBuild] = {}  # by a hash of the version and the inputs
    claims: dict[str, dict[str, str]] = {}  # by lease, the ids and tokens that an apply is building while others go on

    def is_unfinished(self, now: float) -> bool:
        """Whether an apply has something to do here, even with no version waiting."""
        has_expired = any(until <= now for until in self.kept_until.values())
        return bool(self.intent or self.unrun or self.first_loads or self.requested_runs or self.staging or has_expired)


class Head(Struct, frozen=True, omit_defaults=True):
    """An object's newest published version, which is a delete if it is not live."""

    version: int
    live: bool
    holds: tuple[Relation, ...] = ()  # the tables and views that this version owns
    former_ids: tuple[str, ...] = ()


class Published(Struct, frozen=True):
    """One version that went live, with the result that published it."""

    object: Object  # for a delete, what was deleted
    result: Result
    switch: int = 0  # the one that made it live


class Waiting(Struct, frozen=True, omit_defaults=True):
    """An approved version that is not live yet. Its object is None for a delete."""

    object: Object | None
    release: Release
    token: str  # the database records it with the effects
    directives: Directives = Directives()  # from the live version to this one
    last: Result | None = None
    is_rollback: bool = False  # `reconcile rollback` proposed it


class Unapproved(Struct, frozen=True, omit_defaults=True):
    """Prod's version, where that is not the approved one. Its object is None for a delete."""

    object: Object | None
    result: Result
    authors: tuple[str, ...] = ()  # of all the unapproved edits behind it
    hidden: bool = False  # it may only be lost in an unreadable file, so its return is no unreviewed edit


class ReleasedChange(Struct, frozen=True, omit_defaults=True):
    id: str
    digest: str | None
    old_id: str
    old_commit: str | None = None  # where the version that it replaced is written


class ReleaseRecord(Struct, frozen=True, omit_defaults=True):
    release: Release
    changes: tuple[ReleasedChange, ...]
    verdicts: tuple[Verdict, ...] = ()  # copied, since a forge lets a reviewer delete theirs
    refusal: str = ""
    reason: str = ""  # of a bootstrap or a rebaseline
    remarks: str = ""  # its publisher's, to the reviewers


def to_store(obj: Object) -> Object:
    """Return an object without its defaults, so that keys which are added later get theirs when it is read."""
    return replace(obj, spec=obj.spec if obj.problems else without_defaults(obj.kind, obj.spec), places={})


def from_store(obj: Object) -> Object:
    return obj if obj.problems else replace(obj, spec=with_defaults(obj.kind, obj.spec))
