"""One kafka-python client: its configuration, retries and error translation."""

import json
import logging
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from traceback import walk_tb
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_nb.errors import StreamNBError, UsageError
from stream_nb.kafka.clients.common import (
    METADATA_AGE_MS,
    THROTTLE_STATE,
    Deadline,
    call_with_timeout,
    close_with_timeout,
    create_error,
    logger,
)
from stream_nb.kafka.clients.interface import CALL_TIMEOUT, FatalKafkaError, OffsetOutOfRangeError
from stream_nb.kafka.clients.tokens import TokenProvider, get_token_provider
from stream_nb.records.unframing import CorruptRecordsError
from stream_nb.settings import KafkaSettings

# Matches class names, because kafka-python often keeps only the text of the original error.
FATAL_ERROR_PATTERN = re.compile(
    "(AuthorizationFailed|SaslAuthenticationFailed|UnsupportedSaslMechanism|MessageSizeTooLarge"
    "|RecordListTooLarge|InvalidRecord|InvalidTimestamp|InvalidConfiguration|InvalidTopic"
    "|InvalidReplicationFactor|InvalidSessionTimeout|InvalidTransactionTimeout"
    "|InconsistentGroupProtocol|PolicyViolation)Error"
)


def _is_sasl_error(error: Exception) -> bool:
    return any("sasl" in frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__))


class ClientLogHandler(logging.Handler):
    """Captures kafka-python's log. Records below WARNING contain passwords and SASL exchanges, so
    they are disabled. The others are the only source of a connection failure's cause."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._cause, self._failed_at, self._failed_in_sasl = "", 0.0, False
        library_logger = logging.getLogger("kafka")
        library_logger.setLevel(logging.WARNING)
        library_logger.propagate = False
        library_logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        logger.debug("%s", record.getMessage())
        if "throttled by broker" in str(record.msg) and isinstance(record.args, tuple):
            THROTTLE_STATE.report(int(str(record.args[-1])) / 1000)
        error = next((arg for arg in record.args or () if isinstance(arg, Exception)), None)
        if not str(record.msg).startswith(("Connection failed", "Bootstrap connection")):
            return
        if error is None or "timed out" in str(error).lower():
            return
        now, is_sasl_error = time.monotonic(), _is_sasl_error(error)
        self._cause = str(error)
        # A broker rejects the credentials and disconnects. If both arrive together, kafka-python
        # reports only the disconnect. Two in a row during SASL rule out a broker crash.
        if (
            is_sasl_error
            and self._failed_in_sasl
            and now - self._failed_at < 3
            and not FATAL_ERROR_PATTERN.search(str(error))
        ):
            self._cause = "SaslAuthenticationFailedError: the broker disconnects during SASL"
        self._failed_at, self._failed_in_sasl = now, is_sasl_error

    def get_cause_since(self, start_time: float) -> str:
        return self._cause if self._failed_at >= start_time else ""


LOG_HANDLER = ClientLogHandler()


def create_timeout_error() -> Exception:
    return errors.KafkaTimeoutError("the request timed out")


def call_with_deadline[T](call: Callable[[], T], deadline: Deadline) -> T:
    """Many of kafka-python's calls have no timeout parameter."""
    return call_with_timeout(call, deadline, create_timeout_error())


class Connection:
    """Connects on first use, and again after `close`."""

    def __init__(
        self, client_class: Any, settings: KafkaSettings, config: Mapping[str, Any]
    ) -> None:
        self.settings = settings
        self._client_class = client_class
        options = {
            name: value
            for name, value in _parse_options(settings).items()
            if name in client_class.DEFAULT_CONFIG
        }
        common = _build_common_config(settings).items()
        common_config = {
            name: value for name, value in common if name in client_class.DEFAULT_CONFIG
        }
        self._config = {**common_config, **config, **options}
        self.handle: Any = None

    @contextmanager
    def translate_errors(self, operation: str) -> Iterator[None]:
        started_at = time.monotonic()
        try:
            yield
        except CorruptRecordsError as error:
            raise create_error(self.settings, operation, str(error), FatalKafkaError) from None
        except StreamNBError:
            raise
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
            raise create_error(
                self.settings, operation, str(error), OffsetOutOfRangeError
            ) from None
        except Exception as error:  # It also raises ValueError and RuntimeError on a disconnect.
            cause = str(error) or type(error).__name__
            if isinstance(error, errors.KafkaTimeoutError | errors.NodeNotReadyError):
                cause = LOG_HANDLER.get_cause_since(started_at) or cause
            if FATAL_ERROR_PATTERN.search(cause):
                raise create_error(self.settings, operation, cause, FatalKafkaError) from None
            raise create_error(self.settings, operation, cause) from None

    def open(self, deadline: Deadline | None = None) -> Any:
        """Uses short attempts, because kafka-python retries even invalid credentials until the
        timeout."""
        deadline = deadline or Deadline()
        started_at, attempt_timeout = time.monotonic(), 1.0
        while self.handle is None:
            try:
                self.handle = self._create_handle(min(attempt_timeout, deadline.remaining_seconds))
            except errors.KafkaTimeoutError:
                if deadline.remaining_seconds < 0.2 or FATAL_ERROR_PATTERN.search(
                    LOG_HANDLER.get_cause_since(started_at)
                ):
                    raise
                attempt_timeout *= 2
        return self.handle

    def _create_handle(self, timeout: float) -> Any:
        network_clients = []

        def create_network_client(**config: Any) -> Any:
            network_clients.append(self._client_class.DEFAULT_CONFIG["kafka_client"](**config))
            return network_clients[-1]

        try:
            return self._client_class(
                **{**self._config, "bootstrap_timeout_ms": timeout * 1000},
                kafka_client=create_network_client,
            )
        except BaseException as error:
            # A constructor that fails leaves its thread running.
            for network_client in network_clients:
                close_with_timeout(network_client.close)
            if isinstance(error, errors.KafkaConfigurationError | ValueError | TypeError):
                # Its message quotes the value, which may be a secret.
                names = ", ".join(["bootstrap_servers", *self.settings.options])
                raise UsageError(f"kafka-python rejects the value of one of: {names}") from None
            raise

    def close(self, close_handle: Callable[[Any], Any] = lambda handle: handle.close()) -> None:
        handle, self.handle = self.handle, None
        if handle is not None:
            close_with_timeout(lambda: close_handle(handle))


class _TokenAdapter(AbstractTokenProvider):
    def __init__(self, provider: TokenProvider, settings: KafkaSettings) -> None:
        provider.get_token()  # kafka-python would report a failure only as a timeout.
        self._provider, self._extensions = provider, settings.oauth_extensions or {}

    def token(self) -> str:
        return self._provider.get_token().value

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _build_common_config(settings: KafkaSettings) -> dict[str, Any]:
    key_password = settings.tls_key_password.get_secret_value() if settings.tls_key_password else ""
    if "SSL" in settings.security_protocol:
        try:  # kafka-python would report unusable files as a broker that cannot be reached.
            context = ssl.create_default_context(cafile=settings.tls_ca_file)
            if certificate := settings.tls_certificate_file:
                context.load_cert_chain(certificate, settings.tls_key_file, key_password)
        except OSError as error:
            raise UsageError(f"the TLS files or tls_key_password cannot be used: {error}") from None
    provider = get_token_provider(settings)
    return {
        "bootstrap_servers": [server.strip() for server in settings.bootstrap_servers.split(",")],
        "client_id": "stream-nb",
        "allow_auto_create_topics": False,
        "request_timeout_ms": int(CALL_TIMEOUT * 1000),
        "reconnect_backoff_max_ms": 1_000,
        "retry_backoff_ms": 25,
        "metadata_max_age_ms": METADATA_AGE_MS,
        "security_protocol": settings.security_protocol,
        "ssl_cafile": settings.tls_ca_file,
        "ssl_certfile": settings.tls_certificate_file,
        "ssl_keyfile": settings.tls_key_file,
        "ssl_password": key_password,
        "sasl_mechanism": "OAUTHBEARER" if provider else settings.sasl_mechanism,
        "sasl_oauth_token_provider": provider and _TokenAdapter(provider, settings),
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.sasl_password and settings.sasl_password.get_secret_value(),
    }


def _parse_options(settings: KafkaSettings) -> dict[str, Any]:
    """[kafka.options] under kafka-python's names, each with the type of its default."""
    defaults = (
        KafkaProducer.DEFAULT_CONFIG
        | KafkaConsumer.DEFAULT_CONFIG
        | KafkaAdminClient.DEFAULT_CONFIG
    )
    options: dict[str, Any] = {}
    for dotted_name, text in settings.get_plaintext_options().items():
        name = dotted_name.replace(".", "_")
        if name not in defaults or not isinstance(defaults[name], str | int | float | None):
            raise UsageError(f"kafka.options: kafka-python has no option {dotted_name!r}")
        options[name] = text
        if not isinstance(defaults[name], str):
            with suppress(ValueError):
                options[name] = json.loads(text)
        if isinstance(defaults[name], int | float) and not isinstance(options[name], int | float):
            raise UsageError(f"kafka.options: kafka-python rejects the value of {dotted_name!r}")
    return options
