import math
import threading
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from stream_nb.errors import StreamNBError
from stream_nb.monitoring import feed
from stream_nb.monitoring.tally import Tally
from tests.support.broker import create_unique_settings
from tests.support.clients import wait_until
from tests.support.workers import WorkerGroupFixture, generate_events


def read_windows(worker_group):
    messages = feed.follow(worker_group.settings, "start", until_end=True)
    return [message for message in messages if isinstance(message, feed.Window)]


@pytest.mark.cluster
def test_the_feeds_totals_equal_the_output_topics_after_a_kill(broker, tmp_path):
    # The long commit interval ensures that a transaction is open at the kill.
    kafka = create_unique_settings(broker, commit_interval_ms=1_500, transaction_timeout_ms=4_000)
    events = generate_events(12_000)
    events[::7] = [event | {"y": None} for event in events[::7]]
    events[::100] = [event | {"a": "high"} for event in events[::100]]
    with WorkerGroupFixture(kafka, tmp_path, partitions=3) as worker_group:
        worker_group.send([*events[:4_000], (b"gone", None)])
        worker = worker_group.start_worker()
        worker_group.wait_until_learned(3_300)
        topic_partitions, batch_starts = (
            worker_group.list_partitions(kafka.output),
            iter(range(4_000, 11_000, 100)),
        )
        sent_count = 4_000

        def send_next_batch():
            nonlocal sent_count
            worker_group.send(events[sent_count : (sent_count := next(batch_starts) + 100)])

        wait_until(
            lambda: (
                worker_group.admin.get_end_offsets(topic_partitions)
                != worker_group.admin.get_end_offsets(topic_partitions, stable=True)
            ),
            send_next_batch,
        )
        worker.kill()
        worker_group.send(events[sent_count:])
        worker_group.run_worker()
        outputs, rejects, windows = (
            worker_group.read_outputs(),
            worker_group.read_rejects(),
            read_windows(worker_group),
        )

    assert len({window.worker for window in windows}) == 2
    assert sum(window.events for window in windows) == len(outputs) == 11_880
    assert sum(window.rejects.get("not_a_number", 0) for window in windows) == len(rejects) == 120
    assert sum(window.tombstones for window in windows) == 1
    predicted = Counter(output["prediction"] for output in outputs if output["prediction"])
    assert sum((Counter(window.predicted) for window in windows), Counter()) == predicted

    metrics = sum((Tally.from_record(window.tally) for window in windows if window.tally), Tally())
    labelled = [output for output in outputs if output.get("label")]
    evaluated = [output for output in labelled if output["prediction"]]
    pairs = {(y, p): n for y, row in metrics.confusion.items() for p, n in row.items()}
    assert (metrics.labelled, windows[-1].learned) == (len(labelled), len(labelled))
    assert pairs == Counter((output["label"], output["prediction"]) for output in evaluated)
    losses = [
        -math.log(max(output["posterior"].get(output["label"], 0), 1e-15)) for output in evaluated
    ]
    assert metrics.log_loss_sum == pytest.approx(sum(losses), rel=1e-6)


def test_follow_starts_at_the_log_start_a_timestamp_or_now(kafka_settings, tmp_path):
    def create_heartbeat_record(timestamp):
        return None, feed.encode_message(feed.Heartbeat(worker="w", time=timestamp))

    def read_timestamps(since):
        return [
            message.time for message in feed.follow(worker_group.settings, since, until_end=True)
        ]

    with WorkerGroupFixture(kafka_settings, tmp_path) as worker_group:
        topic, stop = kafka_settings.metrics, threading.Event()
        with pytest.raises(StreamNBError, match="no feed yet"):
            read_timestamps("start")
        worker_group.admin.create(topic, 1, {})
        assert read_timestamps("start") == []
        with closing(worker_group.client.create_writer()) as writer:
            hour_ago = round((datetime.now() - timedelta(hours=1)).timestamp() * 1000)
            writer.send(topic, *zip(create_heartbeat_record(1), strict=True), timestamps=[hour_ago])
            writer.flush()
        worker_group.send([(None, b"not a message"), create_heartbeat_record(2)], topic)
        assert read_timestamps("start") == read_timestamps(timedelta(hours=2)) == [1, 2]
        assert read_timestamps(datetime.now() - timedelta(minutes=5)) == [2]

        live = feed.follow(worker_group.settings, stop=stop)
        worker_group.send([create_heartbeat_record(3)], topic)
        assert next(live).time == 3
        stop.set()
        assert list(live) == []
