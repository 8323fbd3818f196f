"""Serves the page's static files and its JSON API."""

import socket
from contextlib import AbstractContextManager
from functools import partial
from importlib.resources import files
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from stream_nb.dashboard import model_view
from stream_nb.dashboard.observer import GroupObserver
from stream_nb.errors import BadEvent
from stream_nb.http_server import create_json_response, serve_app

MAX_BODY_BYTES = 2**16
RESPONSE_HEADERS = [
    # plotly styles its charts inline, and draws a heat map as a data: image.
    (
        "Content-Security-Policy",
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("Cache-Control", "no-cache"),
]


def serve_dashboard(
    observer: GroupObserver, listener: socket.socket
) -> AbstractContextManager[None]:
    return serve_app(_create_app(observer), listener, RESPONSE_HEADERS)


def _create_app(observer: GroupObserver) -> Starlette:
    def get_state(_: Request) -> Response:
        return create_json_response(observer.get_state())

    def get_model(request: Request) -> Response:
        search = request.query_params.get("search", "")
        first = request.query_params.get("first", "0")
        if not (first.isdecimal() and len(first) < 10):
            return create_json_response({"error": "first must be a feature's index"}, 422)
        query = partial(model_view.summarize_model, search=search, first_index=int(first))
        return create_json_response(observer.model.query_model(query))

    async def predict_event(request: Request) -> Response:
        try:
            event = msgspec.json.decode(await request.body(), type=dict[str, str | float])
            query = partial(model_view.explain_prediction, event=event)
            return create_json_response(await run_in_threadpool(observer.model.query_model, query))
        except (msgspec.DecodeError, UnicodeDecodeError, BadEvent) as error:
            return create_json_response({"error": str(error)}, 422)

    plotly = str(files("plotly") / "package_data" / "plotly.min.js")
    routes = [
        Route("/api/state", get_state),
        Route("/api/model", get_model),
        Route("/api/predict", predict_event, methods=["POST"]),
        Route("/plotly.min.js", lambda _: FileResponse(plotly)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    middleware = [Middleware(GZipMiddleware, compresslevel=1)]
    return Starlette(routes=routes, middleware=middleware, max_body_size=MAX_BODY_BYTES)
