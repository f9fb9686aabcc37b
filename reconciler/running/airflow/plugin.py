"""The timetable. Airflow loads this module in every process, through the package's entry point."""

from datetime import UTC, datetime
from typing import Any, Self

import pendulum
from airflow.plugins_manager import AirflowPlugin
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable

from reconciler.expressions.cron import parse_cron
from reconciler.expressions.scheduled_times import now
from reconciler.model.work import Timing
from reconciler.running.airflow.timing import next_time


class Schedule(Timetable):
    """A run's logical date is its scheduled time. Airflow stores this class's module and name with each DAG.

    Start, end and catch-up come from the DAG, so that Airflow's backfills can give others.
    """

    def __init__(self, cron: str, timezone: str, paused: bool) -> None:
        self._cron, self._timezone, self._paused = cron, timezone, paused
        self.description = f"{parse_cron(cron).in_words()} ({timezone})"

    @property
    def summary(self) -> str:
        return f"{self._cron} (paused)" if self._paused else self._cron

    def serialize(self) -> dict[str, Any]:
        return {"cron": self._cron, "timezone": self._timezone, "paused": self._paused}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls(**data)

    def infer_manual_data_interval(self, *, run_after: datetime) -> DataInterval:
        return DataInterval.exact(run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        timing = Timing(
            self._cron,
            self._timezone,
            start=restriction.earliest and plain(restriction.earliest),
            end=restriction.latest and plain(restriction.latest),
            catch_up="all" if restriction.catchup else "latest",
            state="paused" if self._paused else "normal",
        )
        at = next_time(timing, last_automated_data_interval and plain(last_automated_data_interval.end), now())
        return at and DagRunInfo.exact(pendulum.instance(at, "UTC").in_timezone("UTC"))


def plain(moment: datetime) -> datetime:
    """Convert one of pendulum's times, whose arithmetic differs from the standard library's, to a datetime."""
    return datetime.fromtimestamp(moment.timestamp(), UTC)


class Plugin(AirflowPlugin):
    name = "reconcile"
    timetables = (Schedule,)
