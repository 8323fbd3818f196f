"""The [kafka] section of the settings."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    field_validator,
    model_validator,
)

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]+$", max_length=230)]


def _validate_http_address(address: str) -> str:
    url = urlsplit(address)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("must be a URL that starts with https:// or http://")
    if "@" in url.netloc:  # Error messages show the address.
        raise ValueError("the URL cannot include credentials; they have their own settings")
    return address


HttpAddress = Annotated[str, AfterValidator(_validate_http_address)]

# By SASL mechanism: its required settings, and its optional ones.
PASSWORD_LOGIN: tuple[set[str], set[str]] = ({"sasl_username", "sasl_password"}, set())
TOKEN_LOGINS = {
    "OAUTHBEARER": (
        {"oauth_token_url", "oauth_client_id", "oauth_client_secret"},
        {"oauth_scope", "oauth_extensions"},
    ),
    "AWS_MSK_IAM": ({"aws_region"}, set()),
}

# Client options that cannot be passed through, under the names of both clients.
RESERVED_OPTIONS = {
    "exactly-once processing depends on it": re.compile(
        r"isolation\.level|.*auto\.commit.*|.*auto\.offset\..*|(request\.required\.)?acks"
        r"|enable\.(idempotence|gapless\.guarantee|partition\.eof)|transactional\.id"
        r"|partition\.assignment\.strategy|group\.(protocol.*|remote\.assignor|instance\.id)"
        r"|partitioner|delivery\.report\.only\.error|default\.topic\.config|test\.mock\..*"
        r"|(key|value)\.(de)?serializer|allow\.auto\.create\.topics|.*[._]cb|on\.delivery|logger"
    ),
    "[kafka] has a setting for it": re.compile(
        r"bootstrap\.servers|metadata\.broker\.list|group\.id|security\.protocol"
        r"|(session|transaction)\.timeout\.ms|sasl\.(mechanisms?|(plain\.)?(username|password))"
        r"|ssl\.((ca|certificate|key)\.location|(ca|cert|key)file|(key\.)?password|context)"
    ),
}


class KafkaSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    bootstrap_servers: str = "localhost:9092"
    group: TopicName
    input: TopicName
    output: TopicName
    labels: TopicName | None = None
    client: Literal["confluent", "kafka-python"] = "confluent"
    commit_interval_ms: int = Field(100, ge=1, le=5_000)
    session_timeout_ms: int = Field(10_000, ge=1_000)
    transaction_timeout_ms: int = Field(10_000, ge=1_000)
    replication_factor: int | None = Field(None, ge=1)

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    tls_ca_file: FilePath | None = None
    tls_certificate_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    tls_key_password: SecretStr | None = None
    sasl_mechanism: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None
    ) = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    oauth_token_url: HttpAddress | None = None
    oauth_client_id: Annotated[str, Field(min_length=1)] | None = None
    oauth_client_secret: Annotated[SecretStr, Field(min_length=1)] | None = None
    oauth_scope: str | None = None
    oauth_extensions: dict[str, str] | None = None
    aws_region: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = None
    options: dict[str, SecretStr] = {}

    @field_validator("options", mode="before")
    @classmethod
    def _normalize_option_names(cls, options: Any) -> Any:
        return _flatten_options(options) if isinstance(options, dict) else options

    @field_validator("options")
    @classmethod
    def _reject_reserved_options(cls, options: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name in options:
            for reason, reserved in RESERVED_OPTIONS.items():
                # librdkafka also takes a topic's options behind this prefix.
                if reserved.fullmatch(name.removeprefix("topic.")):
                    raise ValueError(f"the option {name!r} cannot be set: {reason}")
        return options

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        roles = {
            "the rejects topic": self.rejects,
            "the metrics topic": self.metrics,
            "the model's topic": self.model_log,
            "the topic of pending events": self.pending_log,
            "input": self.input,
            "output": self.output,
            "labels": self.labels,
        }
        roles_by_topic: dict[str | None, str] = {}
        for role, topic in roles.items():
            if (other := roles_by_topic.setdefault(topic, role)) != role:
                raise ValueError(f"{other} and {role} are both {topic!r}: give each its own topic")
        return self

    @model_validator(mode="after")
    def _check_timing(self) -> Self:
        if self.commit_interval_ms * 2 > self.transaction_timeout_ms:
            raise ValueError(
                "commit_interval_ms must be at most half of transaction_timeout_ms, "
                "or the broker aborts transactions before they are committed"
            )
        return self

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        """Rejects settings that the security protocol would silently ignore."""
        protocol = self.security_protocol
        given = {name for name, value in self if value is not None}
        sasl = {name for name in given if name.startswith(("sasl_", "oauth_", "aws_"))}
        required, optional = TOKEN_LOGINS.get(str(self.sasl_mechanism), PASSWORD_LOGIN)
        required = required | {"sasl_mechanism"}
        if "SSL" not in protocol and (unused := sorted(n for n in given if n.startswith("tls_"))):
            raise ValueError(f"{unused[0]} needs security_protocol SSL or SASL_SSL")
        if "SASL" not in protocol and (unused := sorted(sasl)):
            raise ValueError(f"{unused[0]} needs security_protocol SASL_SSL or SASL_PLAINTEXT")
        if "SASL" in protocol and (missing := sorted(required - given)):
            raise ValueError(f"security_protocol {protocol} needs {', '.join(missing)}")
        for name in self.options:
            family = name.removeprefix("enable.").partition(".")[0].upper()
            if family in ("SSL", "SASL") and family not in protocol:
                raise ValueError(f"the option {name!r} needs a security_protocol with {family}")
        if unused := sorted(sasl - required - optional):
            raise ValueError(f"{unused[0]} is not used with sasl_mechanism {self.sasl_mechanism}")
        if bool(self.tls_certificate_file) != bool(self.tls_key_file):
            raise ValueError("tls_certificate_file and tls_key_file must be given together")
        if self.tls_key_password and not self.tls_key_file:
            raise ValueError("tls_key_password needs tls_key_file")
        return self

    def get_plaintext_options(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.options.items()}

    @property
    def rejects(self) -> str:
        return f"{self.group}.rejects"

    @property
    def metrics(self) -> str:
        return f"{self.group}.metrics"

    @property
    def model_log(self) -> str:
        return f"{self.group}.model"

    @property
    def pending_log(self) -> str:
        return f"{self.group}.pending"


def _flatten_options(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns dotted names. TOML nests `linger.ms`, and the environment has `LINGER_MS`."""
    flat = {}
    for key, value in table.items():
        name = prefix + key.lower().replace("_", ".")
        if isinstance(value, dict):
            flat.update(_flatten_options(value, f"{name}."))
        else:
            flat[name] = str(value).lower() if isinstance(value, int | float) else value
    return flat
