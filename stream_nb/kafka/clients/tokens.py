"""Bearer tokens for SASL/OAUTHBEARER: from an OAuth server, or signed with AWS credentials."""

import math
import ssl
import threading
import time
from typing import NamedTuple

from stream_nb.errors import StreamNBError
from stream_nb.kafka.clients.interface import FatalKafkaError, RecoverableKafkaError
from stream_nb.settings import KafkaSettings

REQUEST_TIMEOUT = 5.0
DEFAULT_LIFETIME_SECONDS = 300  # If the server does not say.
# A client may retry with its expired token for this long after a refresh has failed.
FAILURE_TTL_SECONDS = 30.0
EXPIRY_MARGIN_SECONDS = 2.0  # A broker also refuses to renew a session twice in one second.


class Token(NamedTuple):
    value: str
    expires_at: float  # In seconds since the epoch.

    def __repr__(self) -> str:
        return f"Token(expires_at={self.expires_at})"


class TokenProvider:
    """Shared by all connections with the same credentials. It reuses a token for half its life."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._token, self._refresh_at = Token("", 0.0), 0.0
        self._failure: StreamNBError | None = None
        self._failed_at, self._first_expires_at = 0.0, math.inf

    def get_token(self) -> Token:
        with self._lock:
            if (now := time.time()) >= self._refresh_at:
                fetch = _sign_msk_token if self._settings.aws_region else _request_oauth_token
                try:
                    self._token = fetch(self._settings)
                except StreamNBError as error:
                    self._failure, self._failed_at = error, time.monotonic()
                    if now >= self._token.expires_at:
                        raise
                else:
                    self._refresh_at = (now + self._token.expires_at) / 2
                    self._first_expires_at = min(self._first_expires_at, self._token.expires_at)
            return self._token

    @property
    def has_expired_token(self) -> bool:
        """If so, a client that was too busy or paused to refresh may have sent that token."""
        return time.time() > self._first_expires_at - EXPIRY_MARGIN_SECONDS

    def get_recent_failure(self) -> StreamNBError | None:
        is_recent = time.monotonic() - self._failed_at < FAILURE_TTL_SECONDS
        return self._failure if is_recent else None


_providers: dict[tuple[object, ...], TokenProvider] = {}


def get_token_provider(settings: KafkaSettings) -> TokenProvider | None:
    """None unless the SASL mechanism uses tokens."""
    if not (settings.oauth_token_url or settings.aws_region):
        return None
    identity = tuple(str(value) for name, value in settings if name.startswith(("oauth_", "aws_")))
    key = (*identity, settings.oauth_client_secret, settings.tls_ca_file)
    return _providers.setdefault(key, TokenProvider(settings))


def _request_oauth_token(settings: KafkaSettings) -> Token:
    """The client credentials grant of RFC 6749."""
    import httpx

    assert settings.oauth_client_id and settings.oauth_client_secret
    context, requested_at = ssl.create_default_context(), time.time()
    if settings.tls_ca_file:
        context.load_verify_locations(settings.tls_ca_file)
    scope = {"scope": settings.oauth_scope} if settings.oauth_scope else {}
    failure = f"could not get a token from {settings.oauth_token_url}"
    try:
        response = httpx.post(
            str(settings.oauth_token_url),
            data={"grant_type": "client_credentials", **scope},
            auth=(settings.oauth_client_id, settings.oauth_client_secret.get_secret_value()),
            verify=context,
            timeout=REQUEST_TIMEOUT,
        )
    except httpx.HTTPError as error:
        raise RecoverableKafkaError(f"{failure}: {error}") from None
    if response.is_server_error or response.status_code in (408, 429):
        raise RecoverableKafkaError(f"{failure}: HTTP {response.status_code}")
    try:
        body = response.raise_for_status().json()
        lifetime = float(body.get("expires_in", DEFAULT_LIFETIME_SECONDS))
        return Token(body["access_token"], requested_at + lifetime)
    except httpx.HTTPError, AttributeError, LookupError, TypeError, ValueError:
        raise FatalKafkaError(
            f"{failure}: HTTP {response.status_code} with no access_token; check "
            "oauth_token_url, oauth_client_id, oauth_client_secret and oauth_scope"
        ) from None


def _sign_msk_token(settings: KafkaSettings) -> Token:
    """Uses the AWS SDK's default chain of credentials."""
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        value, expires_at_ms = MSKAuthTokenProvider.generate_auth_token(settings.aws_region)
    except AttributeError:  # The signer does not check that the chain found credentials.
        raise RecoverableKafkaError(
            "AWS_MSK_IAM found no AWS credentials; set AWS_PROFILE or AWS_ACCESS_KEY_ID, or run "
            "with an IAM role"
        ) from None
    except (BotoCoreError, ClientError, ValueError) as error:
        raise RecoverableKafkaError(f"could not load the AWS credentials: {error}") from None
    return Token(value, expires_at_ms / 1000)
