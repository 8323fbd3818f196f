"""Runs one or more trials over an event source."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from stream_nb.codecs.objects import Prepare
from stream_nb.errors import SKIPPED, StreamNBError
from stream_nb.labels.delays import TimeDelayJoin
from stream_nb.replay.exclusion import Range
from stream_nb.replay.label_timing import LabelDelay
from stream_nb.replay.output import open_output
from stream_nb.replay.trial import Trial
from stream_nb.settings import Settings
from stream_nb.sources.base import EventSource, open_source
from stream_nb.sources.bounds import Bound
from stream_nb.sources.files import Paths


def replay(
    file: Paths | None = None,
    *,
    label: str | None = None,
    settings: Settings | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
    prepare: Prepare | None = None,
    encoding: str | None = None,
    header: bool = True,
    label_delay: LabelDelay | str = 0,
    label_time: str | None = None,
    from_model: str | PathLike[str] | None = None,
    learn: bool = True,
    exclude_ranges: str | Sequence[Range] = (),
    **options: Any,
) -> Trial:
    """Scores, then learns, each event of `file` or, if it is None, of the settings' input topic.

    `file` may be a directory of parts or a list of files. `prepare` turns each event into the one
    that the model sees, or into None to skip it. `options` are arguments of `NaiveBayes`, and
    override those in the settings. The replay continues the model saved at `from_model`, which
    `learn=False` leaves unchanged. Nothing is learned from `exclude_ranges`, each of which is
    "A..B" or a pair of bounds.

    >>> trial = replay("configs/golf.csv", label="Play", alpha=0.5)
    >>> trial.events, len(trial.rejects)
    (14, 0)
    """
    trials = compare(
        {"": options},
        file,
        label_delay=label_delay,
        label=label,
        settings=settings,
        start=start,
        end=end,
        prepare=prepare,
        encoding=encoding,
        header=header,
        label_time=label_time,
        from_model=from_model,
        learn=learn,
        exclude_ranges=exclude_ranges,
    )
    return trials[""]


def compare(
    candidates: Mapping[str, Mapping[str, Any]],
    file: Paths | None = None,
    *,
    label_delay: LabelDelay | str = 0,
    exclude_ranges: str | Sequence[Range] = (),
    **source_arguments: Any,
) -> dict[str, Trial]:
    """Like `replay`, for several named sets of options, in one pass over the source."""
    with open_source(file, **source_arguments) as source:
        trials = {
            name: Trial(source, options, label_delay, exclude_ranges=exclude_ranges)
            for name, options in candidates.items()
        }
        run_trials(source, list(trials.values()))
    return trials


def run_trials(
    source: EventSource,
    trials: Sequence[Trial],
    output: Path | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> None:
    """Feeds every batch to every trial. `output` receives the first trial's posteriors."""
    primary, *others = trials
    source.needs_ids = bool(output or source.settings.decision.audit_fraction) or isinstance(
        primary.join, TimeDelayJoin
    )
    with ExitStack() as stack:
        writer = stack.enter_context(open_output(output, source)) if output else None
        for source_batch in source.iter_batches(primary.learner.schema):
            for batch in source_batch.split(
                min(trial.get_max_batch_size(source_batch) for trial in trials)
            ):
                result = primary.process_batch(batch, explain=bool(writer and writer.explain_count))
                if writer:
                    writer.write(result, [column[result.rows] for column in batch.origins.values()])
                for trial in others:
                    trial.process_batch(batch)
                on_progress()
        for trial in trials:
            trial.finish()
        _require_events(source, primary)


def _require_events(source: EventSource, trial: Trial) -> None:
    """Raises if all events were rejected or there were none. Only a whole topic may be empty,
    or a range that a saved model has already read."""
    if trial.events and trial.events == len(trial.rejects):
        raise StreamNBError(
            f"nothing in {source.name} could be read: all {trial.events:,} events were rejected, "
            f"the first at {trial.rejects.first[0]}"
        )
    if not trial.events and (skipped_count := source.skipped_counts[SKIPPED]):
        raise StreamNBError(
            f"prepare returned None for all {skipped_count:,} events of {source.name}"
        )
    if not trial.events and source.is_range and not (source.seed and source.learns):
        raise StreamNBError(
            f"{source.name} has no events between --from and --to; a plain number is an offset"
        )
    if not trial.events and source.get_source_offsets() is None:
        raise StreamNBError(f"{source.name} has no rows")
