"""The life cycle of a worker's alerts: each opens, stays open, and resolves."""

from collections.abc import Callable, Iterable
from typing import TypedDict, Unpack

from msgspec.structs import replace

from stream_nb.monitoring.feed import Alert, AlertKey, AlertKind

MAX_OPEN_PER_KIND = 20


class AlertDetails(TypedDict, total=False):
    feature: str | None
    label: str | None
    summary: str  # Needed only if the message quotes a feature's values.
    measure: str
    before: float
    after: float


class AlertTracker:
    """Conditions call `open` and `resolve` on every evaluation. Only a change of state is
    published, and it is published again until a commit has succeeded."""

    def __init__(self, worker_id: str, get_time_ms: Callable[[], int]) -> None:
        self._worker_id, self.get_time_ms = worker_id, get_time_ms
        self._open_alerts: dict[AlertKey, Alert] = {}
        self._transitions: list[Alert] = []
        self._published_count = 0

    @property
    def has_transitions(self) -> bool:
        """Whether a transition is in no transaction yet."""
        return len(self._transitions) > self._published_count

    def get_open(
        self, kind: AlertKind, feature: str | None = None, label: str | None = None
    ) -> Alert | None:
        return self._open_alerts.get((kind, feature, label))

    def list_open(self, kind: AlertKind | None = None) -> list[Alert]:
        return [alert for alert in self._open_alerts.values() if kind in (None, alert.kind)]

    def open(self, kind: AlertKind, message: str, **details: Unpack[AlertDetails]) -> None:
        """If the alert is already open, only its text and figures are updated."""
        now = self.get_time_ms()
        details.setdefault("summary", message)
        alert = Alert(
            worker=self._worker_id, time=now, opened_at=now, kind=kind, message=message, **details
        )
        if previous := self._open_alerts.get(alert.key):
            alert.opened_at = previous.opened_at
        elif len(self.list_open(kind)) >= MAX_OPEN_PER_KIND:
            return
        else:
            self._transitions.append(alert)
        self._open_alerts[alert.key] = alert

    def resolve(self, kind: AlertKind, message: str, **details: Unpack[AlertDetails]) -> None:
        """Does nothing unless the alert is open. `message` must quote no feature value."""
        key = kind, details.get("feature"), details.get("label")
        if alert := self._open_alerts.pop(key, None):
            text = f"Resolved: {message}"
            changes = {"state": "resolved", "message": text, "summary": text, **details}
            self._transitions.append(
                replace(alert, worker=self._worker_id, time=self.get_time_ms(), **changes)
            )

    def restore_alerts(self, alerts: Iterable[Alert]) -> None:
        """Continues the alerts of the partitions' previous owner, without opening them again."""
        for alert in alerts:
            self._open_alerts.setdefault(alert.key, replace(alert, worker=self._worker_id))

    def release(self) -> None:
        """Leaves the open alerts to the new owners of this worker's partitions."""
        self._open_alerts.clear()

    def publish_transitions(self) -> list[Alert]:
        """Returns the transitions for the transaction that is about to commit."""
        self._published_count = len(self._transitions)
        return list(self._transitions)

    def on_commit(self) -> None:
        del self._transitions[: self._published_count]
        self._published_count = 0

    def on_abort(self) -> None:
        self._published_count = 0
