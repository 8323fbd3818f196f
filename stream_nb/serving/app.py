"""The HTTP API: /predict, /healthz, /readyz and /metrics."""

import json
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from stream_nb.codecs.json.parsing import MAX_MESSAGE_BYTES
from stream_nb.errors import BadEvent
from stream_nb.http_server import create_json_response, serve_app
from stream_nb.kafka.follower import run_followers
from stream_nb.serving.metrics import ServingMetrics
from stream_nb.serving.models import ModelUnavailableError, ServedModel
from stream_nb.serving.predictor import PredictionResult

MAX_BODY_BYTES, MAX_EVENTS = MAX_MESSAGE_BYTES, 1_000
AGE_HEADER = "X-Model-Age-Seconds"
# By reject code. Any other code means valid JSON that is not a valid event, which is 422.
STATUS_BY_REASON = {"bad_json": 400, "bad_encoding": 400, "not_json": 400, "too_large": 413}

_LIST_START = re.compile(rb"\s*\[")
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


@contextmanager
def serve_model(model: ServedModel, listener: socket.socket) -> Iterator[None]:
    with run_followers(model.followers), serve_app(PredictionApi(model).create_app(), listener):
        yield


class PredictionApi:
    """Scores on the event loop, since a switch to another thread costs more than a prediction."""

    def __init__(self, model: ServedModel) -> None:
        self._model, self._metrics = model, ServingMetrics(model)

    def create_app(self) -> Starlette:
        routes = [
            Route("/predict", self._handle_predict, methods=["POST"]),
            Route("/healthz", self._get_health),
            Route("/readyz", self._get_health),
            Route("/metrics", self._get_metrics),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: _handle_routing_error})

    async def _handle_predict(self, request: Request) -> Response:
        started_at = time.perf_counter()
        try:
            response = self._predict(await _read_body(request))
        except BadEvent as error:
            status = STATUS_BY_REASON.get(error.reason, 422)
            response = create_json_response(_serialize_error(error, error.reason), status)
        except ModelUnavailableError as error:
            response = create_json_response(_serialize_error(error, "no_model"), 503)
        self._metrics.count_request(response.status_code, time.perf_counter() - started_at)
        return response

    def _predict(self, body: bytes) -> Response:
        is_list = _LIST_START.match(body)
        messages = _split_list(body) if is_list else [body]
        with self._model.lock:
            result = self._model.get_predictor().predict(messages)
        self._metrics.count_events(len(result.outputs), result.rejects)
        if result.rejects and not is_list:
            raise result.rejects[0]
        content = _join_list(result) if is_list else result.outputs[0]
        headers = {AGE_HEADER: f"{self._model.get_age_seconds():.1f}"}
        return Response(content, headers=headers, media_type="application/json")

    async def _get_health(self, request: Request) -> Response:
        """/healthz passes without a model, since a restart would not help."""
        model = self._model
        try:
            learned = model.get_predictor().learner.learned
        except ModelUnavailableError as error:
            content = {"model": model.name, "ready": False} | _serialize_error(error, "no_model")
            return create_json_response(content, 503 if request.url.path == "/readyz" else 200)
        age = round(model.get_age_seconds(), 1)
        return create_json_response(
            {"model": model.name, "ready": True, "learned": learned, "model_age_seconds": age}
        )

    async def _get_metrics(self, _: Request) -> Response:
        return Response(
            generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )


async def _read_body(request: Request) -> bytes:
    chunks, byte_count = [], 0
    try:
        async for chunk in request.stream():
            if (byte_count := byte_count + len(chunk)) > MAX_BODY_BYTES:
                raise BadEvent(f"the body is over {MAX_BODY_BYTES:,} bytes", "too_large")
            chunks.append(chunk)
    except ClientDisconnect:
        raise BadEvent("the connection closed before the end of the body", "bad_json") from None
    return b"".join(chunks)


def _split_list(body: bytes) -> list[Any]:
    """Returns the JSON of each element, as a buffer."""
    try:
        try:
            messages: list[Any] = _decode_list(body)
        except msgspec.DecodeError:
            # An event may have the NaN and Infinity that only Python's parser reads.
            messages = [json.dumps(event).encode() for event in json.loads(body)]
    except (ValueError, RecursionError) as error:
        raise BadEvent(f"the body is not valid JSON: {error}", "bad_json") from None
    if len(messages) > MAX_EVENTS:
        message = f"the list has {len(messages):,} events; the limit is {MAX_EVENTS:,}"
        raise BadEvent(message, "too_large")
    return messages


def _join_list(result: PredictionResult) -> bytes:
    """A rejected event keeps its index, with an error object in place of a prediction."""
    if not result.rejects:
        return b"[%b]" % result.outputs.join_rows(b",")[:-1]
    outputs: list[Any] = result.outputs.to_list()
    for index, error in sorted(result.rejects.items()):
        outputs.insert(index, msgspec.json.encode(_serialize_error(error, error.reason)))
    return b"[%b]" % b",".join(outputs)


def _serialize_error(error: Exception | str, code: str) -> dict[str, str]:
    return {"error": str(error).encode(errors="replace").decode(), "code": code}


async def _handle_routing_error(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: use POST /predict, or GET /healthz, /readyz or /metrics"
    response = create_json_response(_serialize_error(message, "bad_route"), error.status_code)
    response.headers.update(error.headers or {})
    return response
