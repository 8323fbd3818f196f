"""Shared by both adapters: tuning constants, timeouts and the format of error messages."""

import base64
import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from stream_nb.kafka.clients.interface import (
    CALL_TIMEOUT,
    MAX_RECORD_BYTES,
    FatalKafkaError,
    RecoverableKafkaError,
)
from stream_nb.kafka.clients.tokens import get_token_provider
from stream_nb.settings import KafkaSettings

logger = logging.getLogger("stream_nb.kafka.clients")

CLOSE_TIMEOUT = 2.0
MAX_REQUEST_BYTES = MAX_RECORD_BYTES + 2**16  # Includes the protocol overhead.
MAX_BATCH_BYTES = 900_000  # Below a broker's default max.message.bytes.
THROTTLE_WARNING_SECONDS = 60.0
FETCH_BYTES = 4 * 2**20
# A partition that is assigned or resumed waits for the fetch in flight, so keep fetches short.
FETCH_WAIT_MS = 40
METADATA_AGE_MS = 2_000
MAX_DEFAULT_REPLICAS = 3
LOGIN_ERROR_PATTERN = re.compile("[Aa]uthenticat|OAUTHBEARER")


def get_heartbeat_interval_ms(settings: KafkaSettings) -> int:
    """The interval is short because a member detects a rebalance only through a heartbeat."""
    return min(500, settings.session_timeout_ms // 4)


def get_replication_factor(settings: KafkaSettings, broker_count: int) -> int:
    """A broker's own default is often 1, which would leave a single copy of the model."""
    return settings.replication_factor or min(broker_count, MAX_DEFAULT_REPLICAS)


class Deadline:
    def __init__(self, seconds: float = CALL_TIMEOUT) -> None:
        self._expires_at = time.monotonic() + seconds

    @property
    def remaining_seconds(self) -> float:
        return max(0.0, self._expires_at - time.monotonic())


class ThrottleState:
    """The quota throttling that the brokers have reported to this process."""

    def __init__(self) -> None:
        self.ends_at = self._next_warning_at = 0.0

    def report(self, seconds: float) -> None:
        now = time.monotonic()
        self.ends_at = max(self.ends_at, now + seconds)
        if seconds and now >= self._next_warning_at:
            self._next_warning_at = now + THROTTLE_WARNING_SECONDS
            logger.warning(
                "Throttled by the broker for %.1f s: a client quota limits the throughput", seconds
            )


THROTTLE_STATE = ThrottleState()


class ProgressDeadline(Deadline):
    """Expires `CALL_TIMEOUT` after `get_backlog()` last changed and any throttling ended."""

    def __init__(self, get_backlog: Callable[[], int]) -> None:
        super().__init__()
        self._get_backlog, self._backlog = get_backlog, get_backlog()

    def reset(self) -> None:
        self._expires_at = time.monotonic() + CALL_TIMEOUT

    @property
    def remaining_seconds(self) -> float:
        if (backlog := self._get_backlog()) != self._backlog:
            self._backlog = backlog
            self.reset()
        self._expires_at = max(self._expires_at, THROTTLE_STATE.ends_at + CALL_TIMEOUT)
        return super().remaining_seconds


def create_error(
    settings: KafkaSettings,
    operation: str,
    cause: str,
    error_class: type[RecoverableKafkaError | FatalKafkaError] = RecoverableKafkaError,
) -> RecoverableKafkaError | FatalKafkaError:
    cause = " ".join(cause.split())
    provider = get_token_provider(settings)
    if provider and provider.has_expired_token and LOGIN_ERROR_PATTERN.search(cause):
        # A new connection gets a new token, unless the token server itself refuses.
        failure = provider.get_recent_failure()
        cause = str(failure or cause)
        error_class = FatalKafkaError if type(failure) is FatalKafkaError else RecoverableKafkaError
    return error_class(f"could not {operation} (Kafka at {settings.bootstrap_servers}): {cause}")


def format_topic_id(uuid: int) -> str:
    """Base64, as Kafka's tools print it. The zero UUID means that the topic has no id."""
    return base64.urlsafe_b64encode(uuid.to_bytes(16)).decode().rstrip("=") if uuid else ""


def wait_until(condition: Callable[[], Any], deadline: Deadline) -> bool:
    while not condition():
        if not deadline.remaining_seconds:
            return False
        time.sleep(0.02)
    return True


def call_with_timeout[T](call: Callable[[], T], deadline: Deadline, timeout_error: Exception) -> T:
    """Runs `call` in a daemon thread, which is abandoned at the `deadline`."""
    future: Future[T] = Future()

    def run_call() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_call, name="kafka-call", daemon=True).start()
    while wait([future], deadline.remaining_seconds).not_done:
        if not deadline.remaining_seconds:
            raise timeout_error
    return future.result()


def close_with_timeout(close: Callable[[], Any]) -> None:
    """If `close` blocks on an unreachable broker, it continues in the background."""
    try:
        call_with_timeout(close, Deadline(CLOSE_TIMEOUT), TimeoutError())
    except Exception as error:
        logger.debug("closing a connection failed: %r", error)
