"""A client of the REST API that Confluent's registry defined, and that others also serve."""

import ssl
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import UUID

from stream_nb.errors import StreamNBError
from stream_nb.kafka.shutdown import WaitMonitor
from stream_nb.settings import RegistrySettings

REQUEST_TIMEOUT, RETRY_SECONDS = 5.0, 0.5
NOT_FOUND_CODES = (40401, 40402, 40403)  # A subject, a version and a schema.


class RegistryUnavailableError(StreamNBError):
    """A later attempt may succeed. `retry` repeats the request."""

    advice = "check schema_registry.url, and that the registry is up"

    def __init__(self, message: str, retry: Callable[[], Any]) -> None:
        super().__init__(message)
        self.retry = retry


class RegisteredSchema(NamedTuple):
    format: str  # "AVRO", "PROTOBUF" or "JSON".
    text: str
    # By name: the text of every schema that it refers to, each after those that it needs itself.
    references: dict[str, str]


class SchemaRegistry:
    def __init__(self, settings: RegistrySettings) -> None:
        import httpx

        self.url = settings.url
        try:
            context = ssl.create_default_context(cafile=settings.tls_ca_file)
        except OSError as error:
            raise StreamNBError(f"schema_registry.tls_ca_file cannot be used: {error}") from None
        password = settings.password.get_secret_value() if settings.password else ""
        self._http = httpx.Client(
            base_url=settings.url,
            auth=(settings.username, password) if settings.username else None,
            headers={"Content-Type": "application/vnd.schemaregistry.v1+json"},
            verify=context,
            timeout=REQUEST_TIMEOUT,
        )
        self._registered_ids: dict[tuple[str, str], int] = {}

    def fetch_schema(self, schema_id: int | UUID) -> RegisteredSchema | None:
        """Returns None if the registry has no such schema."""
        kind = "guids" if isinstance(schema_id, UUID) else "ids"
        return self._resolve_references(self._request("GET", f"schemas/{kind}/{schema_id}"))

    def fetch_latest_schema(self, subject: str) -> RegisteredSchema | None:
        return self._resolve_references(self._fetch_version(subject, "latest"))

    def register_schema(self, subject: str, avro_text: str) -> int:
        if (key := (subject, avro_text)) not in self._registered_ids:
            path = f"subjects/{quote(subject, safe='')}/versions"
            if not (body := self._request("POST", path, {"schema": avro_text})):
                raise StreamNBError(f"the schema registry at {self.url} cannot register {subject}")
            self._registered_ids[key] = body["id"]
        return self._registered_ids[key]

    def _fetch_version(self, subject: str, version: int | str) -> Any:
        return self._request("GET", f"subjects/{quote(subject, safe='')}/versions/{version}")

    def _resolve_references(self, body: Any) -> RegisteredSchema | None:
        references: dict[str, str] = {}
        visited: set[str] = set()

        def add_references(parent: Any) -> None:
            for reference in parent.get("references") or ():
                if (name := reference["name"]) not in visited:
                    visited.add(name)
                    # If it is missing, parsing the schema fails, and names it.
                    if child := self._fetch_version(reference["subject"], reference["version"]):
                        add_references(child)
                        references[name] = child["schema"]

        if body is None:
            return None
        add_references(body)
        return RegisteredSchema(body.get("schemaType") or "AVRO", body["schema"], references)

    def _request(self, method: str, path: str, content: Any = None) -> Any:
        """Returns the parsed response, or None if the registry says that there is none."""
        import httpx

        failure = f"the schema registry at {self.url} failed {method} /{path}"
        retry = partial(self._request, method, path, content)
        try:
            response = self._http.request(method, path, json=content)
        except httpx.HTTPError as error:
            raise RegistryUnavailableError(f"{failure}: {error}", retry) from None
        status = response.status_code
        if response.is_server_error or status in (408, 429):
            raise RegistryUnavailableError(f"{failure}: HTTP {status}", retry)
        try:
            body = response.json()
        except ValueError:
            body = None
        if response.is_success and body is not None:
            return body
        details = body if isinstance(body, dict) else {}
        if status == 404 and details.get("error_code") in NOT_FOUND_CODES:
            return None
        if status == 404 and path.startswith("schemas/guids/"):
            self._request("GET", "schemas/types")  # Raises unless it is a registry without GUIDs.
            return None
        if status == 404 or response.is_success:  # A proxy may say so while the registry is down.
            raise RegistryUnavailableError(f"{failure}: HTTP {status} from no registry", retry)
        advice = "; check schema_registry.username and password" if status in (401, 403) else ""
        raise StreamNBError(f"{failure}: HTTP {status} {details.get('message', '')}{advice}")


@cache
def get_registry(settings: RegistrySettings) -> SchemaRegistry:
    """One per process, so that schemas stay cached when a task is restored."""
    return SchemaRegistry(settings)


def retry_while_unavailable[T](call: Callable[[], T], wait: WaitMonitor) -> T:
    """Repeats `call` for as long as the registry is down. `wait` logs that."""
    while True:
        try:
            return call()
        except RegistryUnavailableError as error:
            wait.check_progress(f"the schema registry: {error}")
            wait.sleep(RETRY_SECONDS)
