"""A river model behind the web server of `stream-nb serve`. Arguments: WORKLOAD ROW_COUNT."""

import gc
import signal
import sys

import msgspec
from starlette.applications import Starlette
from starlette.routing import Route

from benchmarks.peers.learners import create_river_model
from benchmarks.workloads import WORKLOADS
from stream_nb.http_server import create_json_response, create_listener, get_url, serve_app


def main(workload, row_count):
    model, table = create_river_model(workload), workload.generate_table(row_count)
    for x, y in zip(table.drop("id", "y").iter_rows(named=True), table["y"], strict=True):
        model.learn_one(x, y)

    def predict_event(event):
        posterior = model.predict_proba_one(event)
        prediction = max(posterior, key=posterior.get)
        return {
            "prediction": prediction,
            "posterior": posterior,
            "learned": row_count,
            "model": "river",
        }

    async def handle_predict(request):
        body = msgspec.json.decode(await request.body())
        is_list = isinstance(body, list)
        return create_json_response([*map(predict_event, body)] if is_list else predict_event(body))

    gc.freeze()
    app = Starlette(routes=[Route("/predict", handle_predict, methods=["POST"])])
    with create_listener("127.0.0.1", 0) as listener, serve_app(app, listener):
        print(f"{get_url(listener)}/predict", flush=True)
        signal.pause()


main(WORKLOADS[sys.argv[1]], int(sys.argv[2]))
