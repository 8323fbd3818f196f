"""The settings file, with overrides from the environment."""

import os
import re
import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, from_json
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from stream_nb.definitions.kinds import KINDS
from stream_nb.definitions.options import OPTION_NAMES, InvalidOptionError, ModelOptions
from stream_nb.definitions.values import to_key, to_label_key
from stream_nb.errors import UsageError, find_nearest_name
from stream_nb.settings.environment import ENV_PREFIX, reject_unknown_variables
from stream_nb.settings.kafka import HttpAddress, KafkaSettings

UNKNOWN_KEY_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")
LATE_LABEL_KEYS = {"default_label", "label_wait", "max_pending"}
SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}

FieldName = Annotated[str, Field(min_length=1)]


def parse_duration(text: str) -> timedelta:
    """Parses a duration such as "90s", "15m", "24h" or "7d"."""
    match = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) *(ms|s|m|h|d|w)", text.strip())
    if not match:
        raise UsageError(f'{text!r} is not a duration such as "90s", "15m", "24h" or "7d"')
    return timedelta(seconds=float(match[1]) * SECONDS_PER_UNIT[match[2]])


def _to_duration(value: Any) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


def _validate_kind(kind: Any) -> str:
    if not (isinstance(kind, str) and kind in KINDS):
        nearest = find_nearest_name(str(kind), KINDS)
        raise ValueError(f'unknown kind; did you mean "{nearest}"? Kinds: {", ".join(KINDS)}')
    return kind


Kind = Annotated[str, BeforeValidator(_validate_kind)]


def _flatten_names(table: Any) -> Any:
    """Undoes the nesting that TOML gives to an unquoted key such as `sensor.humidity`."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        leaves = {key: value}
        if isinstance(value, dict) and value:
            leaves = {f"{key}.{name}": leaf for name, leaf in _flatten_names(value).items()}
        if repeated := flat.keys() & leaves:
            raise ValueError(f"{min(repeated)!r} is listed twice")
        flat |= leaves
    return flat


def _parse_model_tables(section: Any) -> Any:
    """pydantic-settings leaves an environment variable's JSON undecoded within a dataclass."""
    if not isinstance(section, dict):
        return section
    if "prior" in section:
        section = section | {"prior": _flatten_names(_decode_json(section["prior"]))}
    if "edges" not in section:
        return section
    edges = _flatten_names(_decode_json(section["edges"]))
    if isinstance(edges, dict):
        edges = {name: _decode_json(values) for name, values in edges.items()}
    return section | {"edges": edges}


def _decode_json(value: Any) -> Any:
    try:
        return from_json(value) if isinstance(value, str) else value
    except ValueError:
        return value  # Validation reports it, with its key.


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False
    )


class EventSettings(Section):
    label: FieldName
    id: FieldName | None = None
    weight: FieldName | None = None
    timestamp: FieldName | None = None
    envelope: Literal["debezium"] | None = None
    default_label: str | int | float | bool | None = None
    label_wait: Annotated[timedelta, BeforeValidator(_to_duration)] = timedelta(days=7)
    max_pending: int | None = Field(default=None, ge=1)
    rename_classes: dict[str, str | int | float | bool] = {}
    drop_classes: list[str | int | float | bool] = []
    explain: int = Field(default=0, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _set_default_id(cls, values: Any) -> Any:
        """A change event's key is its row's primary key."""
        has_envelope = isinstance(values, dict) and values.get("envelope")
        return values | {"id": values.get("id") or "$key"} if has_envelope else values

    @model_validator(mode="after")
    def _check_class_changes(self) -> Self:
        changes = self.get_class_changes()
        for old, new in self.rename_classes.items():
            if changes[str(to_key(old))] is None:
                raise ValueError(f"{old!r} is in both rename_classes and drop_classes")
            if to_key(new) != to_key(old) and to_key(new) in changes:
                raise ValueError(
                    f"rename_classes: {new!r} is a new name, and is itself renamed or dropped"
                )
        return self

    def get_class_changes(self) -> dict[str, Any]:
        """Maps a class key to its new label, or to None to drop the class."""
        changes = [*self.rename_classes.items(), *((label, None) for label in self.drop_classes)]
        return {str(to_key(old)): new for old, new in changes}

    def list_field_names(self) -> list[str]:
        return list(filter(None, (self.label, self.id, self.weight, self.timestamp)))


class OutputSettings(Section):
    copy_fields: tuple[FieldName, ...] = ()
    top_k: int | None = Field(default=None, ge=1)
    format: Literal["json", "avro"] = "json"


class RegistrySettings(Section):
    url: HttpAddress
    username: str | None = None
    password: SecretStr | None = None
    tls_ca_file: FilePath | None = None

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password must be given together")
        if self.tls_ca_file and not self.url.startswith("https:"):
            raise ValueError("tls_ca_file needs a url that starts with https://")
        return self


class DecisionSettings(Section):
    positive_label: str | int | float | bool | None = None
    threshold: float | None = Field(default=None, ge=0, le=1)
    target_precision: float | None = Field(default=None, gt=0, le=1)
    min_confidence: float = Field(default=0.0, ge=0, le=1)
    audit_fraction: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        names = [
            name for name in ("threshold", "target_precision") if getattr(self, name) is not None
        ]
        if len(names) > 1:
            raise ValueError("set threshold or target_precision, not both")
        if names and self.positive_label is None:
            raise ValueError(f"{names[0]} needs positive_label, the class that it applies to")
        return self

    @property
    def marks_for_review(self) -> bool:
        return bool(self.min_confidence or self.audit_fraction)


class MonitoringSettings(Section):
    port: int | None = Field(default=None, ge=0, le=65_535)
    host: str = Field(default="127.0.0.1", min_length=1)


class Settings(BaseSettings):
    """The constructor reads only its arguments. `load_settings` also reads the environment."""

    model_config = SettingsConfigDict(
        frozen=True,
        extra="forbid",
        hide_input_in_errors=True,
        allow_inf_nan=False,
        env_prefix=ENV_PREFIX,
        env_nested_delimiter="__",
    )

    kafka: KafkaSettings | None = None
    schema_registry: RegistrySettings | None = None
    events: EventSettings
    features: Annotated[dict[str, Kind], BeforeValidator(_flatten_names)] = {}
    model: Annotated[ModelOptions, BeforeValidator(_parse_model_tables)] = ModelOptions()
    decision: DecisionSettings = DecisionSettings()
    output: OutputSettings = OutputSettings()
    monitoring: MonitoringSettings = MonitoringSettings()

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, **_: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)

    @model_validator(mode="after")
    def _check_field_roles(self) -> Self:
        for role in ("label", "id", "weight"):
            name = getattr(self.events, role)
            if name in self.features:
                raise ValueError(f"features: {name!r} is events.{role}, so it cannot be a feature")
            if role != "label" and name == self.events.label:
                raise ValueError(f"events.{role}: {name!r} is the label already")
        return self

    @model_validator(mode="after")
    def _reject_ignored_settings(self) -> Self:
        events, prior = self.events, self.model.get_given_prior()
        if self.features:  # Otherwise they are inferred later.
            self.model.require_binned_features(self.features)
        if "host" in self.monitoring.model_fields_set and self.monitoring.port is None:
            raise ValueError("monitoring.host has no effect without monitoring.port")
        if self.output.format == "avro" and not self.schema_registry:
            raise ValueError(
                'output.format = "avro" needs [schema_registry], to register its schema'
            )
        if events.weight and events.weight == events.id:
            raise ValueError(f"events.weight: {events.weight!r} is the id already")
        if events.default_label is not None:
            if (key := to_label_key(events.default_label)) is None:
                raise ValueError("events.default_label is blank, which means no label")
            if prior and key not in prior:
                raise ValueError(f"model.prior has no probability for events.default_label {key!r}")
        return self

    def list_field_names(self) -> list[str]:
        """Every field of an event that is read."""
        return [*self.features, *self.events.list_field_names(), *self.output.copy_fields]

    @property
    def has_join(self) -> bool:
        """Whether a worker keeps its events for `label_wait`."""
        return bool(self.events.envelope or (self.kafka and self.kafka.labels))

    def reject_ignored_join_settings(self) -> None:
        for name in sorted(LATE_LABEL_KEYS & self.events.model_fields_set):
            if not self.has_join:
                raise UsageError(
                    f"events.{name} has no effect without late labels: set kafka.labels"
                )

    def require_kafka(self) -> KafkaSettings:
        if self.kafka is None:
            raise UsageError("the settings need a [kafka] section with group, input and output")
        return self.kafka


def load_settings(path: str | os.PathLike[str]) -> Settings:
    """Reads a TOML file and the STREAM_NB_SECTION__KEY variables, which take precedence."""
    return validate_settings(read_settings_file(path), path)


def read_settings_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def validate_settings(file_values: dict[str, Any], path: str | os.PathLike[str]) -> Settings:
    """Applies the environment's overrides. An error names `path`, or the variable."""
    try:
        return _build_settings(file_values, _read_environment())
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the misspelling is the cause.
        details = min(error.errors(), key=lambda details: details["type"] not in UNKNOWN_KEY_ERRORS)
        location, message = details["loc"], _format_error(details)
        if isinstance(cause := details.get("ctx", {}).get("error"), InvalidOptionError):
            location, message = ("model", cause.option), f"model.{cause.summary}"
        raise UsageError(f"{_get_error_source(location, path)}: {message}") from None


def _build_settings(file_values: dict[str, Any], overrides: dict[str, Any]) -> Settings:
    values = _apply_overrides(file_values, overrides)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        # A shell or container may export the broker's address for every command, including those
        # that read only a file. `require_kafka` reports the missing keys where they are needed.
        kafka_errors = {item["type"] for item in error.errors() if item["loc"][:1] == ("kafka",)}
        if "kafka" in file_values or kafka_errors != {"missing"}:
            raise
    return Settings.model_validate(values | {"kafka": None})


def _read_environment() -> dict[str, Any]:
    reject_unknown_variables(_list_keys())
    try:
        return EnvSettingsSource(Settings)()
    except SettingsError as error:
        raise UsageError(f"a {ENV_PREFIX} variable does not hold valid JSON: {error}") from None


def _apply_overrides(file_values: Any, overrides: Any) -> Any:
    """Environment variable names are case-insensitive, so they adopt the case of the file's
    keys."""
    if not (isinstance(file_values, dict) and isinstance(overrides, dict)):
        return overrides
    keys_by_lowercase = {key.lower(): key for key in file_values}
    merged = dict(file_values)
    for key, value in overrides.items():
        name = key if key in file_values else keys_by_lowercase.get(key, key)
        merged[name] = _apply_overrides(file_values.get(name), value)
    return merged


def _get_error_source(location: tuple[int | str, ...], path: str | os.PathLike[str]) -> str:
    variable = ENV_PREFIX + "__".join(map(str, location[:2])).upper()
    return variable if variable in os.environ else str(path)


def _format_error(details: ErrorDetails) -> str:
    """Formats an error without the input value, which may be a secret."""
    location = [str(segment) for segment in details["loc"]]
    if location[:2] in (["events", "default_label"], ["decision", "positive_label"]):
        return f"{'.'.join(location[:2])}: must be a string, a number or a boolean"
    if location[:2] == ["model", "prior"]:
        return 'model.prior must be "learned", "uniform" or a table of probabilities by class'
    key = ".".join(segment if segment.isprintable() else repr(segment) for segment in location)
    if details["type"] in UNKNOWN_KEY_ERRORS:
        return f"unknown key {key}; did you mean {_find_nearest_key(location)}?"
    if details["type"] == "missing":
        return "events.label is required" if key == "events" else f"{key} is required"
    if details["type"] in ("model_type", "dataclass_type", "dict_type"):
        return f"{key} must be a table: [{key}]"
    message = " ".join(details["msg"].removeprefix("Value error, ").split())
    return f"{key}: {message}" if key else message


def _list_keys() -> dict[str, list[str]]:
    """Returns each section's keys. The list is empty if the user chooses them."""
    keys: dict[str, list[str]] = {title: [] for title in Settings.model_fields}
    for title, field in Settings.model_fields.items():
        for model in (field.annotation, *get_args(field.annotation)):
            keys[title] += getattr(model, "model_fields", ())
    return keys | {"model": list(OPTION_NAMES)}


def _find_nearest_key(location: list[str]) -> str:
    """Returns the same key in another section if there is one, else the closest in this section."""
    *section, name = location
    keys = _list_keys()
    for title, names in keys.items():
        if name in names:
            return f"{title}.{name}"
    known = keys[section[0]] if section else list(keys)
    return ".".join([*section[:1], find_nearest_name(name, known)])
