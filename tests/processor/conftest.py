from contextlib import ExitStack

import pytest

from tests.support.broker import create_unique_settings
from tests.support.workers import WorkerGroupFixture


@pytest.fixture
def create_worker_group(tmp_path):
    with ExitStack() as stack:
        yield lambda kafka, **options: stack.enter_context(
            WorkerGroupFixture(kafka, tmp_path, **options)
        )


@pytest.fixture
def worker_group(create_worker_group, kafka_settings):
    return create_worker_group(kafka_settings)


@pytest.fixture
def late_settings(broker, client_name):
    kafka = create_unique_settings(broker, client_name)
    return kafka.model_copy(update={"labels": f"{kafka.group}.labels"})
