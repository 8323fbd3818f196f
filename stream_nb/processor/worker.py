"""The life cycle of a worker."""

import gc
import logging
import threading
from contextlib import ExitStack, closing, suppress
from enum import Enum, auto
from pathlib import Path

from stream_nb.codecs.objects import Prepare
from stream_nb.codecs.registry.client import RegistryUnavailableError, retry_while_unavailable
from stream_nb.errors import StreamNBError
from stream_nb.kafka import topics
from stream_nb.kafka.clients.interface import Member, RecoverableKafkaError
from stream_nb.kafka.shutdown import ShutdownRequested, WaitMonitor
from stream_nb.logs.snapshots import SnapshotScheduler
from stream_nb.monitoring.monitor import Monitor
from stream_nb.monitoring.status.connection import FeedConnection
from stream_nb.processor.group import GroupContext
from stream_nb.processor.precompile import precompile_kernels
from stream_nb.processor.task import StreamTask
from stream_nb.records import TopicPartition, get_partition_numbers
from stream_nb.settings import Settings

logger = logging.getLogger(__name__)

MAX_BACKOFF_SECONDS = 2.0
FAILURES_BEFORE_REJOINING = 3


class WorkerState(Enum):
    """
    JOINING ─► REBALANCING ─► RESTORING ─► RUNNING ─► STOPPED
                    ▲             ▲           │
                    │             └───────────┤ a recoverable error, or bin edges became final
                    └─────────────────────────┘ partitions revoked or lost

    Repeated errors lead back to JOINING. A stop request ends any state.
    """

    JOINING = auto()  # Not a member of the consumer group.
    REBALANCING = auto()  # A member that waits for an assignment.
    RESTORING = auto()  # Reads the committed state of its assignment.
    RUNNING = auto()
    STOPPED = auto()


class Worker:
    """One member of a group. It is also the consumer's `RebalanceListener`."""

    _consumer: Member  # Open in every state but JOINING.

    def __init__(
        self,
        settings: Settings,
        *,
        stop: threading.Event | None = None,
        until_end: bool = False,
        from_model: Path | None = None,
        prepare: Prepare | None = None,
        manages_topics: bool = True,
    ) -> None:
        self.state = WorkerState.JOINING
        self._stop = stop or threading.Event()
        self._until_end, self._prepare = until_end, prepare
        self._group = group = GroupContext(settings, from_model, manages_topics)
        self._snapshots = SnapshotScheduler(group.client, manages_topics)
        self._assignment: list[TopicPartition] = []
        self._task: StreamTask | None = None  # Set only while RUNNING.
        self._failure_count = 0

    def run(self) -> None:
        group = self._group
        handlers = {
            WorkerState.JOINING: self._join_group,
            WorkerState.REBALANCING: self._wait_for_assignment,
            WorkerState.RESTORING: self._restore_task,
            WorkerState.RUNNING: self._process_records,
        }
        with ExitStack() as stack, suppress(ShutdownRequested):
            stack.callback(self._leave_group)
            stack.enter_context(closing(group))
            stack.enter_context(closing(self._snapshots))
            monitor = Monitor(group.settings, group.worker_id, FeedConnection(group.settings))
            self._monitor = stack.enter_context(closing(monitor))
            self._wait = WaitMonitor(self._stop, self._monitor.set_waiting)
            group.prepare_topics()
            precompile_kernels(group.settings)
            self._end_offsets = group.admin.get_end_offsets(
                topics.list_partitions(group.source_topics)
            )
            while self.state is not WorkerState.STOPPED:
                try:
                    handlers[self.state]()
                except RecoverableKafkaError as error:
                    self._recover(error)
                except RegistryUnavailableError as error:
                    self._wait_for_registry(error)
        if self._until_end and group.rejected_count and not group.accepted_count:
            raise StreamNBError(
                f"all {group.rejected_count:,} events were rejected; "
                f"{group.kafka.rejects} has the reasons"
            )

    def _set_state(self, state: WorkerState, task: StreamTask | None = None) -> None:
        self.state, self._task, self._wait = state, task, self._wait.restart()

    def _join_group(self) -> None:
        group = self._group
        group.restore_model(self._wait.restart())  # First, so that peers need not wait for it.
        logger.info("Joining group %s as worker %s", group.kafka.group, group.worker_id)
        self._consumer = group.client.create_member(list(group.source_topics), self)
        self._set_state(WorkerState.REBALANCING)

    def _wait_for_assignment(self) -> None:
        self._wait.check_progress(f"group {self._group.kafka.group} to assign its partitions")
        self._consumer.poll(1, 0.1)

    def _restore_task(self) -> None:
        gc.collect()  # A failed task is in reference cycles, through its exception's traceback.
        task = StreamTask(
            self._group, self._consumer, self._assignment, self._monitor, self._prepare, self._wait
        )
        numbers = ", ".join(map(str, get_partition_numbers(self._assignment)))
        logger.info("Assigned %s", f"partitions {numbers}" if numbers else "no partition")
        self._set_state(WorkerState.RUNNING, task)

    def _process_records(self) -> None:
        task = self._task
        assert task is not None
        polled = task.poll()
        if self.state is not WorkerState.RUNNING:  # The poll reported a rebalance.
            return
        if task.declare_vectors(polled, self._wait):
            self._group.discard_uncommitted()
            self._set_state(WorkerState.RESTORING)
            return
        task.process(polled)
        if task.transaction.commit_count:
            self._failure_count = 0
        if self._stop.is_set() or (self._until_end and task.has_reached(self._end_offsets)):
            self._monitor.mark_stopping()
            task.commit(wait=True)
            self._set_state(WorkerState.STOPPED)
            return
        if polled:
            self._wait = self._wait.restart()
        elif self._until_end:
            self._wait.warn_if_slow("an open transaction on the input to end")
        if task.seconds_to_commit <= 0:
            task.commit()
            self._merge_peer_deltas(task)

    def _merge_peer_deltas(self, task: StreamTask) -> None:
        model_log = self._group.model_log
        model_log.follow()
        if model_log.has_diverged:
            task.transaction.wait_for_commit()
            self._set_state(WorkerState.RESTORING)
        elif TopicPartition(self._group.kafka.input, 0) in self._assignment:
            self._snapshots.schedule_if_due(model_log)

    def on_partitions_assigned(self, assignment: list[TopicPartition]) -> None:
        self._assignment = assignment
        self._set_state(WorkerState.RESTORING)

    def on_partitions_revoked(self) -> None:
        task = self._task
        self._set_state(WorkerState.REBALANCING)
        if task:
            task.commit(wait=True)

    def on_partitions_lost(self) -> None:
        self._set_state(WorkerState.REBALANCING)
        timeout = self._group.kafka.session_timeout_ms
        raise RecoverableKafkaError(
            f"partitions lost: no heartbeat within session_timeout_ms={timeout}"
        )

    def _recover(self, error: RecoverableKafkaError) -> None:
        logger.warning("Restoring from the last commit: %s", error)
        if self.state is WorkerState.RUNNING:
            self._set_state(WorkerState.RESTORING)
        self._group.discard_uncommitted()
        self._group.budget.record_failure()
        self._monitor.set_waiting(f"Kafka: {error}")
        self._failure_count += 1
        if self._failure_count % FAILURES_BEFORE_REJOINING == 0:
            self._leave_group()
        self._wait.sleep(min(0.05 * 2 ** min(self._failure_count, 10), MAX_BACKOFF_SECONDS))
        if self.state is not WorkerState.JOINING:
            # If a rebalance caused the error, a restoration before it would be wasted.
            with suppress(RecoverableKafkaError):
                self._consumer.start_at({})
                self._consumer.poll(1, 0)

    def _wait_for_registry(self, error: RegistryUnavailableError) -> None:
        """Leaves the group first, since it can neither poll nor keep a transaction open."""
        logger.warning("Waiting for the schema registry: %s", error)
        self._group.discard_uncommitted()
        self._leave_group()
        self._monitor.set_waiting(f"the schema registry: {error}")
        retry_while_unavailable(error.retry, self._wait.restart())

    def _leave_group(self) -> None:
        if self.state is not WorkerState.JOINING:
            self._set_state(WorkerState.JOINING)
            self._consumer.close()
