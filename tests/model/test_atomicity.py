"""An interrupt, a failed allocation or a fork leaves a model that has learned a prefix."""

import itertools
import math
import multiprocessing
import random
import sys
import threading
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import stream_nb
from stream_nb import NaiveBayes
from tests.support.models import (
    as_table,
    assert_alike,
    create_mixed_model,
    generate_mixed_events,
    train_model,
)

SOURCE_DIRECTORY = str(Path(stream_nb.__file__).parent)
# Inferred features, classes beyond one block and new tokens make every array grow.
EVENTS = [
    (x | {"title": [f"word{index}-{n}" for n in range(30)]}, y, w)
    for index, (x, y, w) in enumerate(generate_mixed_events(24, classes="abcdefghijklmn", gaps=0))
]
MODELS = {
    "inferred": NaiveBayes,
    "mixed": create_mixed_model,
    "adaptive": lambda: create_mixed_model(adaptive=True, edges=None),
}


@contextmanager
def interrupt_at_line(index):
    """Raises KeyboardInterrupt before a line of the package. Yields a counter of the lines."""
    counter = itertools.count()

    def trace_line(frame, event, _):
        if event == "line" and next(counter) == index:
            raise KeyboardInterrupt
        return trace_line

    previous = sys.gettrace()
    sys.settrace(
        lambda frame, *_: (
            trace_line if frame.f_code.co_filename.startswith(SOURCE_DIRECTORY) else None
        )
    )
    try:
        yield counter
    finally:
        sys.settrace(previous)


@contextmanager
def fail_allocation(index):
    """Raises MemoryError from a call of `np.zeros`. Yields a counter of the calls."""
    counter, zeros = itertools.count(), np.zeros

    def allocate(*arguments, **options):
        if next(counter) == index:
            raise MemoryError
        return zeros(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "zeros", allocate)
        yield counter


def iter_failed_models(create_model, update, inject_fault, trial_count):
    """Yields models whose `update` was cut short at a random point."""
    update(create_model())  # Compiles.
    model = create_model()
    with inject_fault(math.inf) as counter:
        update(model)
    for index in random.Random(0).choices(range(next(counter)), k=trial_count):
        model = create_model()
        with pytest.raises((KeyboardInterrupt, MemoryError)), inject_fault(index):
            update(model)
        yield model


def learn_many(model, events):
    model.learn_many(*as_table(events))


@pytest.mark.parametrize("inject_fault", [interrupt_at_line, fail_allocation])
@pytest.mark.parametrize("learn", [train_model, learn_many])
@pytest.mark.parametrize("name", MODELS)
def test_failed_learning_leaves_a_prefix_and_can_be_resumed(name, learn, inject_fault):
    prefixes = [train_model(MODELS[name](), EVENTS[:count]) for count in range(len(EVENTS) + 1)]
    for model in iter_failed_models(
        MODELS[name], lambda item: learn(item, EVENTS), inject_fault, 25
    ):
        prefix = prefixes[model.learned]
        assert model.classes == prefix.classes
        assert_alike(model, prefix, EVENTS[:3])
        assert_alike(NaiveBayes.from_bytes(model.to_bytes()), prefix, EVENTS[:3])
        assert_alike(train_model(model, EVENTS[model.learned :]), prefixes[-1], EVENTS[:3])


@pytest.mark.parametrize("inject_fault", [interrupt_at_line, fail_allocation])
def test_failed_unlearning_leaves_a_prefix(inject_fault):
    def unlearn_events(model):
        model.unlearn_many(*as_table(EVENTS[:9]))
        for event in EVENTS[9:18]:
            model.unlearn_one(*event)

    full = train_model(create_mixed_model(), EVENTS)
    for model in iter_failed_models(lambda: deepcopy(full), unlearn_events, inject_fault, 25):
        assert_alike(model, train_model(create_mixed_model(), EVENTS[-model.learned :]), EVENTS[:3])


@pytest.mark.parametrize("inject_fault", [interrupt_at_line, fail_allocation])
def test_a_failed_merge_adds_all_or_nothing(inject_fault):
    first, second = (
        train_model(create_mixed_model(adaptive=True), part) for part in (EVENTS[:3], EVENTS[3:])
    )
    merged = deepcopy(first)
    merged.merge(second)
    for model in iter_failed_models(
        lambda: deepcopy(first), lambda item: item.merge(second), inject_fault, 25
    ):
        if model.learned == first.learned:
            assert model.to_bytes() == first.to_bytes()
            model.merge(second)
        assert_alike(model, merged, EVENTS[:3])


@pytest.mark.parametrize("inject_fault", [interrupt_at_line, fail_allocation])
def test_a_failed_eviction_can_be_resumed(inject_fault):
    def create_model():
        return create_mixed_model(max_vocabulary=100)

    expected = train_model(create_model(), EVENTS)
    for model in iter_failed_models(
        create_model, lambda item: train_model(item, EVENTS), inject_fault, 25
    ):
        assert_alike(train_model(model, EVENTS[model.learned :]), expected, EVENTS[-3:])


def check_forked_model(model):
    model.learn_one({"x": 1.0}, "a")
    assert model.describe("x").weight.sum() == approx(model.learned)
    assert model.learned % 1000 == 1


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_fork_during_learning_gives_the_child_a_whole_model():
    model, is_done = NaiveBayes({"x": "gaussian"}), threading.Event()
    X, y = np.arange(1000.0)[:, None], np.array(["a", "b"] * 500)
    train_model(NaiveBayes({"x": "gaussian"}), [({"x": 1.0}, "a")])
    model.learn_many(X, y)

    def learn_until_done():
        while not is_done.is_set():
            model.learn_many(X, y)

    thread = threading.Thread(target=learn_until_done)
    thread.start()
    try:
        for _ in range(5):
            context = multiprocessing.get_context("fork")
            child = context.Process(target=check_forked_model, args=(model,), daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == 0
    finally:
        is_done.set()
        thread.join()
