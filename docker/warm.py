"""Compiles every kernel into numba's cache, so that a container starts without compiling."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from stream_nb import NaiveBayes
from stream_nb.definitions.kinds import KINDS
from stream_nb.model import WARM_UP, FeatureSchema
from stream_nb.processor.precompile import precompile_kernels
from stream_nb.settings import load_settings

FEATURES = {kind: kind for kind in KINDS}
# Nothing connects to these topics. They select the kernels of the join and of record batches.
KAFKA = {"group": "g", "input": "i", "output": "o", "labels": "l", "client": "kafka-python"}
EVENTS = {"label": "y", "id": "id", "timestamp": "id", "explain": 1}
MODEL_OPTIONS = [{}, {"half_life": 10}, {"adaptive": True}]
VALUE_FACTORIES = {"number": float, "time": int, "category": str, "tokens": "word w{}".format}


def generate_events(schema: FeatureSchema) -> list[dict]:
    """Returns enough labelled events to make the bin edges final, and some unlabelled ones."""
    return [
        {feature.name: VALUE_FACTORIES[feature.value_type](index) for feature in schema.features}
        | {"id": index, "y": index % 3 if index % 5 else None}
        for index in range(2 * WARM_UP)
    ]


def write_settings(path: Path, options: dict) -> None:
    sections = {"kafka": KAFKA, "events": EVENTS, "features": FEATURES, "model": options}
    path.write_text(
        "".join(
            f"{section}.{key} = {json.dumps(value)}\n"
            for section, values in sections.items()
            for key, value in values.items()
        )
    )


def replay_events(directory: Path, settings_path: Path) -> NaiveBayes:
    """Runs the pipeline that `run` shares, with immediate and with late labels."""
    model_path = directory / "model.nb"
    replay = [sys.executable, "-m", "stream_nb", "replay", directory / "events.jsonl"]
    for label_delay in ("0", "2"):
        options = ["-c", settings_path, "--label-delay", label_delay, "--save", model_path]
        subprocess.run([*replay, *options], check=True, stdout=subprocess.DEVNULL)
    return NaiveBayes.load(model_path)


def query_model(model: NaiveBayes, event: dict) -> None:
    """Makes the calls of the dashboard and of `inspect`."""
    model.predict_proba_one(event)
    model.explain_one(event)
    for name in FEATURES:
        model.describe(name, 5)
    model.merge(NaiveBayes.from_bytes(model.to_bytes()))


def main(directory: Path) -> None:
    events = generate_events(NaiveBayes(FEATURES).learner.schema)
    (directory / "events.jsonl").write_text("\n".join([*map(json.dumps, events), "invalid"]))
    settings_path = directory / "settings.toml"
    for options in MODEL_OPTIONS:
        write_settings(settings_path, options)
        precompile_kernels(load_settings(settings_path))
        query_model(replay_events(directory, settings_path), events[1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
