"""Chooses the join of a trial from `--label-delay`, `--label-time` and the source."""

from datetime import timedelta

from stream_nb.errors import UsageError
from stream_nb.labels.delays import CountDelayJoin, TimeDelayJoin
from stream_nb.labels.join import UNLIMITED, JoinRules, LabelJoin
from stream_nb.model import FeatureSchema
from stream_nb.settings.sections import parse_duration
from stream_nb.sources.base import EventSource

MAX_DELAY_EVENTS = 10**9

type LabelDelay = int | timedelta  # A number of events, or a time.


def parse_label_delay(delay: LabelDelay | str) -> LabelDelay:
    if isinstance(delay, str):
        delay = int(delay) if delay.strip().removeprefix("-").isdecimal() else parse_duration(delay)
    if not (
        delay >= timedelta() if isinstance(delay, timedelta) else 0 <= delay <= MAX_DELAY_EVENTS
    ):
        raise UsageError(
            f"label_delay must be 0 or more, and at most {MAX_DELAY_EVENTS:,} events, got {delay}"
        )
    return delay


def create_join(source: EventSource, schema: FeatureSchema, delay: LabelDelay) -> LabelJoin | None:
    join, events = source.create_join(schema), source.settings.events
    if not (delay or source.label_time):
        return join
    option = "--label-delay" if delay else "--label-time"
    if join:
        raise UsageError(
            f"{option} cannot be used with kafka.labels or events.envelope, "
            "whose labels have their own delay"
        )
    if delay and source.label_time:
        raise UsageError("give --label-delay or --label-time, not both")
    if delay and not isinstance(delay, timedelta):
        return CountDelayJoin(delay, schema, bool(events.weight))
    if not source.has_event_times:
        raise UsageError(
            f"{option} needs each event's time: give -c SETTINGS that have events.timestamp"
        )
    rules = JoinRules.from_settings(events)
    if events.default_label is None and "label_wait" not in events.model_fields_set:
        rules = rules._replace(wait=UNLIMITED // 2, releases_labelled=True)
    delay_ms = delay // timedelta(milliseconds=1) if delay else 0
    return TimeDelayJoin(delay_ms, rules, schema, bool(events.weight))


def describe_label_timing(delay: LabelDelay, label_time: str | None) -> str:
    if label_time:
        return f"labels came at their {label_time}"
    if isinstance(delay, timedelta):
        return f"labels came {str(delay).removesuffix(', 0:00:00')} late"
    return f"labels came {delay:,} events late" if delay else ""
