"""`stream-nb init`: prints an initial settings file."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_nb.cli.application import (
    FILE_HELP,
    EncodingOption,
    NoHeaderFlag,
    command,
    print_notices,
)
from stream_nb.errors import UsageError

if TYPE_CHECKING:
    from stream_nb.sources.files import Inference

type Sections = dict[str, dict[str, Any]]

COMMENTS = {"group": "  # the consumer group; it also names the model"}
TEMPLATE = """\
# Any setting can also come from the environment: STREAM_NB_KAFKA__BOOTSTRAP_SERVERS.

{kafka}
# labels = "{group}.labels"  # late labels, keyed and partitioned like the input
{registry}
[events]
label = {label}
{envelope}{id}  # copied to each output, and used to match late labels
# weight = "weight"  # a field that says how many times an event counts
# explain = 3  # put this many of the strongest features in each output

# Numbers: gaussian or binned. Categories: categorical. Times: datetime.
# Text or tokens: multinomial, bernoulli or complement.
[features]
{features}

[model]
alpha = 1.0  # Laplace smoothing
# half_life = 10000  # learned events after which an event counts half
adaptive = true  # learn interactions and a weight for each feature; false is the textbook model
"""


@command
def init(
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help=FILE_HELP)] = None,
    topic: Annotated[str | None, typer.Option(help="Sample this topic, not a file.")] = None,
    bootstrap_servers: Annotated[str | None, typer.Option(metavar="HOST:PORT")] = None,
    schema_registry: Annotated[str | None, typer.Option(metavar="URL")] = None,
    config: Annotated[
        Path | None,
        typer.Option("-c", "--config", help="Take the topic and the connections from this file."),
    ] = None,
    encoding: EncodingOption = None,
    no_header: NoHeaderFlag = False,
) -> None:
    """Print a settings file inferred from the first rows of a file, or from a topic."""
    if bool(files) == bool(topic or config):
        raise UsageError("give either a FILE, or --topic or -c SETTINGS to sample a topic")
    kafka = {"input": topic, "bootstrap_servers": bootstrap_servers}
    overrides = {"kafka": {name: value for name, value in kafka.items() if value}}
    overrides |= {"schema_registry": {"url": schema_registry}} if schema_registry else {}
    if files:
        inference, is_debezium = _infer_from_files(files, label, encoding, not no_header), False
        sections = _add_default_sections(
            overrides, _derive_group_name(Path(files[0]).name.partition(".")[0])
        )
    else:
        inference, is_debezium, sections = _infer_from_topic(config, overrides, label)
    print_notices(inference.notices)
    # Bytes, because TOML is UTF-8 whatever the terminal's encoding is.
    typer.echo(_render_settings(inference, is_debezium, sections).encode(), nl=False)


def _infer_from_files(
    files: list[str], label: str, encoding: str | None, has_header: bool
) -> Inference:
    from stream_nb.sources.files import FileSet, infer_features
    from stream_nb.sources.label_variants import LabelVariants, count_sampled_labels

    with FileSet(files, encoding, has_header) as file_set:
        inference = infer_features(file_set.first_table, label)
        label_counts = count_sampled_labels(file_set.first_table, label)
    spellings = LabelVariants(label_counts)
    spellings.find_replacements(label_counts)
    inference.notices.extend(spellings.list_notices())
    return inference


def _infer_from_topic(
    config: Path | None, overrides: Sections, label: str
) -> tuple[Inference, bool, Sections]:
    from stream_nb.settings.sections import read_settings_file, validate_settings
    from stream_nb.sources.topic_inference import infer_from_topic

    file_values = read_settings_file(config) if config else {}
    sections: Sections = {}
    for name in ("kafka", "schema_registry"):
        if not isinstance(table := file_values.get(name, {}), dict):
            raise UsageError(f"{config}: {name} must be a table: [{name}]")
        sections |= {name: values} if (values := table | overrides.get(name, {})) else {}
    if not (topic := sections.get("kafka", {}).get("input")):
        raise UsageError(f"{config} has no kafka.input; give --topic")
    sections = _add_default_sections(sections, f"{_derive_group_name(str(topic))}-model")
    settings = validate_settings(sections | {"events": {"label": label}}, config or "init")
    return *infer_from_topic(settings), sections


def _add_default_sections(sections: Sections, group: str) -> Sections:
    group = sections["kafka"].get("group", group)
    defaults = {
        "bootstrap_servers": "localhost:9092",
        "client": "kafka-python",
        "group": group,
        "input": f"{group}.events",
        "output": f"{group}.posteriors",
    }
    return sections | {"kafka": defaults | sections["kafka"]}


def _render_settings(inference: Inference, is_debezium: bool, sections: Sections) -> str:
    from stream_nb.definitions.kinds import SKEWED_KIND

    kinds = inference.features | dict.fromkeys(inference.skewed, SKEWED_KIND)
    features = [f'{_format_toml_key(name)} = "{kind}"' for name, kind in kinds.items()]
    kafka, registry = (_render_section(name, sections) for name in ("kafka", "schema_registry"))
    return TEMPLATE.format(
        kafka=kafka,
        group=sections["kafka"]["group"],
        registry=registry and f"\n{registry}\n",
        label=_format_toml_value(inference.label),
        envelope='envelope = "debezium"\n' if is_debezium else "",
        id=f"id = {_format_toml_value(inference.id)}" if inference.id else '# id = "id"',
        features="\n".join(features + [f"# {notice}" for notice in inference.notices]),
    )


def _render_section(section: str, sections: Sections) -> str:
    """Secrets are not printed, and client options may be secrets."""
    lines = [f"[{section}]"] if section in sections else []
    for name, value in sections.get(section, {}).items():
        if name.endswith(("password", "secret", "options")):
            lines.append(
                f"# {name}: copy it here, or set STREAM_NB_{section.upper()}__{name.upper()}"
            )
        else:
            lines.append(f"{name} = {_format_toml_value(value)}{COMMENTS.get(name, '')}")
    return "\n".join(lines)


def _derive_group_name(stem: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", stem.lower()))[:100] or "model"


def _format_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _format_toml_string(name)


def _format_toml_value(value: Any) -> str:
    if isinstance(value, dict):
        items = (f"{_format_toml_key(key)} = {_format_toml_value(value[key])}" for key in value)
        return "{" + ", ".join(items) + "}"
    return _format_toml_string(value) if isinstance(value, str) else str(value).lower()


def _format_toml_string(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in escaped) + '"'
