"""Runs stream-nb and its peers side by side, and prints the tables of docs/benchmarks.md."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import (
    costs,
    interactions,
    limits,
    local_paths,
    service,
    serving,
    sparse,
    topic_to_topic,
)
from benchmarks.options import RunOptions
from benchmarks.workloads import WORKLOADS

SECTIONS = {
    "event": local_paths.report_single_events,
    "batch": local_paths.report_batches,
    "file": local_paths.report_files,
    "costs": costs.report_costs,
    "sparse": sparse.report_sparse,
    "interactions": interactions.report_interactions,
    "kafka": topic_to_topic.report_topics,
    "service": service.report_service,
    "serve": serving.report_serving,
    "network": limits.report_network,
    "waiting": limits.report_waiting_events,
    "vocabulary": limits.report_vocabulary,
}
CONTENDERS = topic_to_topic.CONTENDERS


def require_known_names(names, known_names, parameter):
    for name in names or ():
        if name not in known_names:
            message = f"{name!r} is not one of: {'; '.join(known_names)}"
            raise typer.BadParameter(message, param_hint=parameter)


def main(
    sections: Annotated[list[str] | None, typer.Argument(help=", ".join(SECTIONS))] = None,
    workload: Annotated[
        list[str] | None, typer.Option("--workload", "-w", help="Only this workload. Repeatable.")
    ] = None,
    contender: Annotated[
        list[str] | None,
        typer.Option("--contender", "-c", help=f"Only these. Repeatable: {', '.join(CONTENDERS)}."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(exists=True, help="Another installation's stream-nb executable to compare."),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.1, help="The time limit of one run.")] = 9,
    rounds: Annotated[int, typer.Option(min=1, help="Report the median of this many runs.")] = 1,
    scale: Annotated[float, typer.Option(min=0.001, help="Multiplies the input sizes.")] = 1,
    data: Annotated[
        Path | None, typer.Option(help="Keep the input topics here, and reuse them in later runs.")
    ] = None,
):
    require_known_names(sections, SECTIONS, "SECTIONS")
    require_known_names(workload, WORKLOADS, "--workload")
    require_known_names(contender, CONTENDERS, "--contender")
    if not baseline and any(name.startswith("baseline") for name in contender or ()):
        raise typer.BadParameter("a baseline contender needs --baseline", param_hint="--contender")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as directory:
        options = RunOptions(
            workloads=[WORKLOADS[name] for name in workload or WORKLOADS],
            contenders=contender or [],
            baseline=baseline and baseline.absolute(),
            seconds=seconds,
            round_count=rounds,
            scale=scale,
            temporary_directory=Path(directory),
            data_directory=(data or Path(directory)).absolute(),
        )
        for section in sections or SECTIONS:
            SECTIONS[section](options)


typer.run(main)
