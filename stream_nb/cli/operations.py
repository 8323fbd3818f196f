"""`stream-nb status` and `delete`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from stream_nb.cli.application import JsonFlag, SettingsPath, command, print_notices

# By key of the status, or of its `quality`: the title and the format of a figure.
STATUS_FIGURES = {
    "worker_count": ("Workers", ","),
    "lag": ("Lag", ","),
    "learned": ("Events learned", ","),
    "rate": ("Events per second", ",.1f"),
    "latency_ms": ("Latency in ms", ",.0f"),
    "rejected": ("Rejected in the last minute", ","),
    "accuracy": ("Accuracy", ".1%"),
    "baseline_accuracy": ("Baseline accuracy", ".1%"),
    "positive_label": ("Positive class", ""),
    "precision": ("Precision", ".1%"),
    "recall": ("Recall", ".1%"),
}


@command
def status(config: SettingsPath, as_json: JsonFlag = False) -> None:
    """Print the group's verdict and headline figures. Exit 1 unless it is healthy."""
    from stream_nb.monitoring.status.query import fetch_status
    from stream_nb.settings import load_settings
    from stream_nb.terminal import escape_text, print_sections

    result = fetch_status(load_settings(config))
    if as_json:
        typer.echo(json.dumps(result))
    else:
        print_sections(map(escape_text, _format_status(result)))
    raise typer.Exit(0 if result["healthy"] else 1)


def _format_status(result: dict[str, Any]) -> Iterator[str]:
    for diagnostic in result["diagnostics"]:
        yield f"{diagnostic['title']}. {diagnostic['detail']}"
    yield ""
    figures = result | result["quality"]
    width = max(len(title) for title, _ in STATUS_FIGURES.values())
    for key, (title, format_spec) in STATUS_FIGURES.items():
        if figures.get(key) is not None:
            yield f"{title:{width}}  {figures[key]:{format_spec}}"


@command
def delete(
    config: SettingsPath,
    yes: Annotated[
        bool, typer.Option("--yes", help="Delete. Without it, only list what would be deleted.")
    ] = False,
) -> None:
    """Delete a stopped group and its own topics, never its input, labels or output."""
    from stream_nb.processor.deletion import delete_group, plan_deletion
    from stream_nb.settings import load_settings

    kafka = load_settings(config).require_kafka()
    plan = plan_deletion(kafka)
    print_notices(f"{topic} is kept: stream-nb did not write it" for topic in plan.foreign_topics)
    if not plan.topics:
        typer.echo(f"Group {kafka.group} has no model and no feed, so there is nothing to delete.")
        return
    if yes:
        delete_group(kafka, plan)
    verb = "Deleted" if yes else "Would delete"
    typer.echo(f"{verb} consumer group {kafka.group}")
    for topic in plan.topics:
        typer.echo(f"{verb} topic {topic}")
    if not yes:
        typer.echo("Add --yes to delete them. The model cannot be recovered without an `export`.")
