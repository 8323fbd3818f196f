"""The server's Prometheus metrics."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric

from stream_nb.errors import BadEvent
from stream_nb.serving.models import ModelUnavailableError, ServedModel

PREFIX = "stream_nb_serve"
DURATION_BOUNDS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class ServingMetrics:
    """Every series has the label `model`."""

    def __init__(self, model: ServedModel) -> None:
        self._model, self.registry = model, CollectorRegistry()

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, ["model", *labels], PREFIX, registry=self.registry)

        self._requests = create_counter("requests", "Requests to /predict.", "status")
        self._rejects = create_counter("rejects", "Events that got no prediction.", "reason")
        self._events = create_counter("events", "Events that got a prediction.").labels(model.name)
        self._durations = Histogram(
            "request_seconds",
            "The time from a request's headers to its response.",
            ["model"],
            PREFIX,
            registry=self.registry,
            buckets=DURATION_BOUNDS_SECONDS,
        ).labels(model.name)
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.labels(self._model.name, status).inc()
        self._durations.observe(seconds)

    def count_events(self, accepted_count: int, rejects: Mapping[int, BadEvent]) -> None:
        self._events.inc(accepted_count)
        for error in rejects.values():
            self._rejects.labels(self._model.name, error.reason).inc()

    def collect(self) -> Iterator[Metric]:
        try:
            learner = self._model.get_predictor().learner
        except ModelUnavailableError:
            learner = None
        yield self._create_gauge("ready", "1 if a model is loaded.", learner is not None)
        if learner:
            yield self._create_gauge("learned", "Events in the model.", learner.learned)
            age = self._model.get_age_seconds()
            yield self._create_gauge("model_age_seconds", "How far the model may be behind.", age)

    def _create_gauge(self, name: str, description: str, value: float) -> Metric:
        gauge = GaugeMetricFamily(f"{PREFIX}_{name}", description, labels=["model"])
        gauge.add_metric([self._model.name], value)
        return gauge
