"""One librdkafka handle: its configuration, retries and error translation."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from stream_nb.errors import UsageError
from stream_nb.kafka.clients.common import (
    METADATA_AGE_MS,
    THROTTLE_STATE,
    Deadline,
    create_error,
    logger,
)
from stream_nb.kafka.clients.interface import (
    CALL_TIMEOUT,
    FatalKafkaError,
    OffsetOutOfRangeError,
    RecoverableKafkaError,
)
from stream_nb.kafka.clients.tokens import get_token_provider
from stream_nb.settings import KafkaSettings

FATAL_ERROR_CODES = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.UNSUPPORTED_SASL_MECHANISM,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
}
DISCONNECT_CODES = {KafkaError._TRANSPORT, KafkaError._DESTROY_BROKER}
NO_RESPONSE_CODES = {KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE, *DISCONNECT_CODES}
# librdkafka also reports a disconnect during the SASL exchange as an authentication failure.
DISCONNECT_PATTERN = re.compile(
    "transport failure|disconnected|timed out|handle destroyed", re.IGNORECASE
)
# The settings spell every name with dots.
UNDERSCORED_OPTIONS = {"log.level": "log_level"}


def is_fatal_error(error: KafkaError) -> bool:
    if error.code() == KafkaError._AUTHENTICATION:
        return not DISCONNECT_PATTERN.search(error.str())
    return error.code() in FATAL_ERROR_CODES


def create_timeout_error() -> KafkaException:
    return KafkaException(KafkaError(KafkaError._TIMED_OUT))


class ErrorState:
    """The errors that librdkafka reports through `error_cb`, which explain a later timeout."""

    def __init__(self) -> None:
        self.cause = ""
        self.fatal_error: KafkaError | None = None
        self.all_brokers_down = False

    def record_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_brokers_down = True
        elif is_fatal_error(error):
            self.fatal_error = error
        else:
            self.cause = error.str()

    def log(self, level: int, message: str, *args: Any) -> None:
        # librdkafka calls this as its logger, and repeats at every retry what an exception will
        # report.
        logger.debug(message, *args)


class Connection:
    def __init__(
        self, client_class: Callable[..., Any], settings: KafkaSettings, config: Mapping[str, Any]
    ) -> None:
        self.settings = settings
        self.error_state = ErrorState()
        options = {
            UNDERSCORED_OPTIONS.get(name, name): value
            for name, value in settings.get_plaintext_options().items()
        }
        callbacks = {
            "error_cb": self.error_state.record_error,
            "throttle_cb": lambda event: THROTTLE_STATE.report(event.throttle_time),
            "logger": self.error_state,
        }
        try:
            self.handle = client_class(
                {**_build_common_config(settings), **config, **options, **callbacks}
            )
        except (KafkaException, TypeError, ValueError) as error:
            raise _create_config_error(error, options) from None

    def translate_error(
        self, operation: str, error: KafkaError
    ) -> RecoverableKafkaError | FatalKafkaError:
        if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
            return create_error(self.settings, operation, error.str(), OffsetOutOfRangeError)
        if fatal_error := error if is_fatal_error(error) else self.error_state.fatal_error:
            self.error_state.fatal_error = None
            return create_error(self.settings, operation, fatal_error.str(), FatalKafkaError)
        cause = self.error_state.cause if error.code() in NO_RESPONSE_CODES else ""
        return create_error(self.settings, operation, cause or error.str())

    @contextmanager
    def translate_errors(self, operation: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.translate_error(operation, error.args[0]) from None

    def raise_fatal_error(self, operation: str) -> None:
        if self.error_state.fatal_error:
            raise self.translate_error(operation, self.error_state.fatal_error)

    def call_with_retries[T](
        self,
        operation: str,
        call: Callable[[float], T],
        poll_events: Callable[[], Any],
        deadline: Deadline | None = None,
    ) -> T:
        """Retries `call(timeout)` until `deadline`. Between attempts, `poll_events` must run the
        handle's callbacks, so that a fatal error ends the retries early."""
        deadline = deadline or Deadline()
        attempt_timeout = 0.5
        with self.translate_errors(operation):
            while True:
                try:
                    result = call(min(attempt_timeout, deadline.remaining_seconds))
                except KafkaException as exception:
                    poll_events()
                    error = exception.args[0]
                    is_retriable = error.retriable() or error.code() in NO_RESPONSE_CODES
                    is_permanent = (
                        error.fatal() or error.txn_requires_abort() or self.error_state.fatal_error
                    )
                    if is_permanent or not is_retriable or deadline.remaining_seconds < 0.05:
                        raise
                    attempt_timeout = min(1.5 * attempt_timeout, CALL_TIMEOUT / 2)
                else:
                    self.error_state.cause, self.error_state.all_brokers_down = "", False
                    return result

    def fetch_partition_count(
        self,
        operation: str,
        topic: str,
        poll_events: Callable[[], Any],
        deadline: Deadline | None = None,
    ) -> int:
        """Also refreshes the partition leaders, ahead of the periodic metadata refresh."""
        cluster = self.call_with_retries(
            operation, partial(self.handle.list_topics, topic), poll_events, deadline
        )
        metadata = cluster.topics[topic]
        if metadata.error and metadata.error.code() != KafkaError.LEADER_NOT_AVAILABLE:
            raise self.translate_error(operation, metadata.error)
        return len(metadata.partitions)


def _build_common_config(settings: KafkaSettings) -> dict[str, Any]:
    config: dict[str, Any] = {
        "bootstrap.servers": settings.bootstrap_servers,
        "client.id": "stream-nb",
        "socket.nagle.disable": True,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 1_000,
        "retry.backoff.ms": 10,
        "topic.metadata.refresh.interval.ms": METADATA_AGE_MS,
        "metadata.max.age.ms": 900_000,
        "enable.metrics.push": False,
        "security.protocol": settings.security_protocol,
        "ssl.ca.location": settings.tls_ca_file,
        "ssl.certificate.location": settings.tls_certificate_file,
        "ssl.key.location": settings.tls_key_file,
        "ssl.key.password": settings.tls_key_password
        and settings.tls_key_password.get_secret_value(),
        "sasl.mechanism": settings.sasl_mechanism,
        "sasl.username": settings.sasl_username,
        "sasl.password": settings.sasl_password and settings.sasl_password.get_secret_value(),
    }
    if provider := get_token_provider(settings):
        provider.get_token()  # librdkafka would report a failure only as a timeout.
        config["sasl.mechanism"] = "OAUTHBEARER"
        config["oauth_cb"] = lambda _: (*provider.get_token(), "", settings.oauth_extensions or {})
    return {name: value for name, value in config.items() if value is not None}


def _create_config_error(error: Exception, options: Mapping[str, Any]) -> UsageError:
    # librdkafka's message quotes the invalid value, which may be a secret.
    text = error.args[0].str() if isinstance(error, KafkaException) else str(error)
    for name in sorted(options, key=len, reverse=True):
        if f'No such configuration property: "{name}"' in text:
            return UsageError(f"kafka.options: confluent-kafka has no option {name!r}")
        if name in text or str(options[name]) in text:
            return UsageError(f"kafka.options: confluent-kafka rejects the value of {name!r}")
    if options and "configuration property" in text:  # The message names an alias of the option.
        names = ", ".join(options)
        return UsageError(f"kafka.options: confluent-kafka rejects the value of one of: {names}")
    return UsageError(f"confluent-kafka rejects the [kafka] settings: {text}")
