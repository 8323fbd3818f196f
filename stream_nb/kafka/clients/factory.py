"""Creates the connections of either client library."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from stream_nb.kafka.clients.common import MAX_BATCH_BYTES
from stream_nb.kafka.clients.interface import (
    Admin,
    Member,
    Reader,
    RebalanceListener,
    TransactionalWriter,
    Writer,
)
from stream_nb.kafka.clients.member import GroupMember, GroupMembership
from stream_nb.settings import KafkaSettings


@dataclass(frozen=True)
class Adapter:
    """The classes that implement `interface.py` on one client library."""

    admin: Callable[[KafkaSettings], Admin]
    reader: Callable[[KafkaSettings], Reader]
    membership: Callable[[KafkaSettings, Sequence[str], GroupMember], GroupMembership]
    writer: Callable[[KafkaSettings, int], Writer]
    transactional_writer: Callable[[KafkaSettings, int, str], TransactionalWriter]


@dataclass(frozen=True)
class Client:
    """Creates connections from one [kafka] section."""

    settings: KafkaSettings
    adapter: Adapter

    def create_admin(self) -> Admin:
        return self.adapter.admin(self.settings)

    def create_reader(self) -> Reader:
        return self.adapter.reader(self.settings)

    @contextmanager
    def open_admin_and_reader(self) -> Iterator[tuple[Admin, Reader]]:
        with closing(self.create_admin()) as admin, closing(self.create_reader()) as reader:
            yield admin, reader

    def create_member(self, topics: Sequence[str], listener: RebalanceListener) -> Member:
        create_membership = partial(self.adapter.membership, self.settings, topics)
        return GroupMember(self.settings, self.create_reader(), create_membership, listener)

    def create_writer(self, max_batch_bytes: int = MAX_BATCH_BYTES) -> Writer:
        """`max_batch_bytes` must be within the max.message.bytes of every topic written."""
        return self.adapter.writer(self.settings, max_batch_bytes)

    def create_transactional_writer(
        self, transactional_id: str, max_batch_bytes: int = MAX_BATCH_BYTES
    ) -> TransactionalWriter:
        return self.adapter.transactional_writer(self.settings, max_batch_bytes, transactional_id)
