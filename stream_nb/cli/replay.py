"""`stream-nb replay`, and the options that select an event source."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_nb.cli.application import (
    FILE_HELP,
    EncodingOption,
    JsonFlag,
    NoHeaderFlag,
    OptionalSettingsPath,
    PrepareOption,
    command,
    import_prepare,
    print_notices,
    print_to_stderr,
)
from stream_nb.errors import UsageError

if TYPE_CHECKING:
    from stream_nb.sources.base import EventSource

OptionalFileArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[FILE]...", help=f"{FILE_HELP} Default: the input topic."),
]
LabelOption = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")]
StartOption = Annotated[
    str | None,
    typer.Option("--from", metavar="T", help="An ISO time, an age (7d), an offset, or 0:15,1:20."),
]
EndOption = Annotated[
    str | None,
    typer.Option(
        "--to", metavar="T", help="Stop before this point, or where this model file ends."
    ),
]


def open_selected_source(
    files: list[str] | None,
    label: str | None,
    config: Path | None,
    start: str | None,
    end: str | None,
    encoding: str | None,
    no_header: bool,
    label_time: str | None = None,
    prepare: str | None = None,
    **seed_arguments: Any,
) -> EventSource:
    """Opens the source that the command line selects."""
    from stream_nb.settings import load_settings
    from stream_nb.sources.base import open_source

    settings = load_settings(config) if config else None
    return open_source(
        files or None,
        label=label,
        settings=settings,
        start=start,
        end=end,
        encoding=encoding,
        header=not no_header,
        label_time=label_time,
        prepare=import_prepare(prepare),
        **seed_arguments,
    )


def _create_path_option(help: str) -> Any:
    return typer.Option(metavar="PATH", help=help)


@command
def replay(
    files: OptionalFileArgument = None,
    label: LabelOption = None,
    config: OptionalSettingsPath = None,
    start: StartOption = None,
    end: EndOption = None,
    encoding: EncodingOption = None,
    no_header: NoHeaderFlag = False,
    output: Annotated[
        Path | None, _create_path_option("Write the posteriors: .csv, .jsonl or .parquet.")
    ] = None,
    save: Annotated[Path | None, _create_path_option("Save the model.")] = None,
    report: Annotated[Path | None, _create_path_option("Write an HTML page of charts.")] = None,
    adaptive: Annotated[
        bool, typer.Option("--adaptive", help="Learn a weight for each feature.")
    ] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Show the plain and adaptive models side by side.")
    ] = False,
    label_delay: Annotated[
        str, typer.Option(metavar="DELAY", help="Learn each label late: by 100 events, or by 14d.")
    ] = "0",
    label_time: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Learn each label at the time in this column."),
    ] = None,
    from_model: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, metavar="MODEL", help="Continue this model."),
    ] = None,
    no_learn: Annotated[
        bool, typer.Option("--no-learn", help="Only score, with the model of --from-model.")
    ] = False,
    exclude_range: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A..B",
            help="Learn nothing from these times, offsets or lines. May be repeated.",
        ),
    ] = None,
    prepare: PrepareOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score, then learn, each event of a file or of the input topic's history."""
    from stream_nb.kafka.memory import reuse_freed_memory
    from stream_nb.replay import findings, summary
    from stream_nb.replay.output import require_writable
    from stream_nb.replay.progress import open_progress_bar
    from stream_nb.replay.runner import run_trials
    from stream_nb.replay.trial import Trial
    from stream_nb.sources.files.file_set import list_parts

    reuse_freed_memory()
    inputs = [Path(part.path) for path in files or () for part in list_parts(path)]
    inputs += [Path(path) for path in (config, from_model, start, end) if path]
    if no_learn and save:
        raise UsageError("--save has nothing to save with --no-learn; --output has the posteriors")
    require_writable([path for path in (output, save, report) if path], inputs)
    with open_selected_source(
        files,
        label,
        config,
        start,
        end,
        encoding,
        no_header,
        label_time,
        prepare,
        from_model=from_model,
        learn=not no_learn,
    ) as source:
        if source.inference:
            print_to_stderr(summary.format_feature_kinds(source))
        print_notices(source.notices)
        printed_count = len(source.notices)
        primary_mode = "adaptive" if adaptive or source.settings.model.adaptive else "plain"
        trials = {
            mode: Trial(
                source,
                {"adaptive": mode == "adaptive"},
                label_delay,
                bool(report),
                exclude_range or (),
            )
            for mode in (("plain", "adaptive") if compare else (primary_mode,))
        }
        primary = trials[primary_mode]
        others = [trial for trial in trials.values() if trial is not primary]
        with open_progress_bar(lambda: (source.get_progress(), primary.events)) as update_progress:
            run_trials(source, [primary, *others], output, update_progress)
    print_notices(source.notices[printed_count:])

    if save:
        primary.model.save(save)
    if report:
        from stream_nb.replay.report import write_report

        write_report(report, trials, primary)
    if not as_json:
        typer.echo(summary.format_summary(trials, primary))
        return
    print_to_stderr(findings.list_caveats(primary) + findings.describe_target(primary))
    print_to_stderr(summary.list_diagnostics(primary))
    records = {mode: summary.serialize_trial(trial) for mode, trial in trials.items()}
    typer.echo(
        json.dumps(
            records[primary_mode] | ({"compare": records} if compare else {}), allow_nan=False
        )
    )
