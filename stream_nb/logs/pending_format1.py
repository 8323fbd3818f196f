"""Reads the pending log of format 1, whose events are not counted in the model yet."""

from collections import defaultdict
from typing import Any

import numpy as np

from stream_nb.kernel.arrays import Ints
from stream_nb.labels.hashing import hash_id_keys
from stream_nb.labels.join import LabelJoin
from stream_nb.labels.matching import REREAD
from stream_nb.labels.table import ENTRY, LIVE
from stream_nb.logs.entries import EntryAssembler
from stream_nb.model import EventBatch, LabelColumn, Predictions
from stream_nb.records import RecordBatch
from stream_nb.serialization import deserialize_content


class Format1Reader:
    """Of one partition. An event may be in several entries, and a later one lists its release."""

    def __init__(self, join: LabelJoin, partition: int) -> None:
        self.clock: tuple[int, float] | None = None  # And when it was written.
        self._join, self._partition, self._assembler = join, partition, EntryAssembler()
        self._lists: dict[str, list[Any]] = defaultdict(list)

    def add_records(self, records: RecordBatch) -> None:
        for entry in self._assembler.add_records(records):
            content = deserialize_content(entry.data)
            self.clock = content["clock"], content["written"]
            self._lists["held"] += content["held"]
            self._lists["left"].append(content["left"])
            self._lists["early"] += content["early"]

    def flush(self) -> None:
        """Moves what is still pending into the join."""
        lists, self._lists = self._lists, defaultdict(list)
        released = np.sort(np.concatenate([*lists["left"], [np.iinfo(np.int64).max]]))
        blocks = sorted(lists.pop("held", ()), key=lambda block: -block["serials"][0])
        next_serial = 0
        while blocks:
            serials = (block := blocks.pop())["serials"]
            is_released = released[np.searchsorted(released, serials)] == serials
            self._add_events(block, np.flatnonzero(~is_released & (serials >= next_serial)))
            next_serial = max(next_serial, serials[-1] + 1)
        self._add_early_labels({key: label for key, label in dict(lists["early"]).items() if label})

    def _add_events(self, block: dict[str, Any], rows: Ints) -> None:
        join, scored = self._join, block["scored"]
        batch = EventBatch(
            **block["batch"], labels=LabelColumn.create_unlabelled(len(block["keys"]))
        )
        predictions = Predictions(
            scored["classes"],
            scored["posteriors"],
            scored["known"],
            scored["learned"],
            evidence=scored["evidence"],
        )
        entries = np.zeros(len(rows), ENTRY)
        entries["key"] = hash_id_keys(block["keys"])[rows]
        entries["deadline"] = block["times"][rows] + join.rules.wait
        entries["partition"], entries["flags"] = self._partition, LIVE
        payloads = join.layout.pack(batch.take(rows), predictions.take(rows))
        join.events.index_rows(join.add_events(entries, payloads))

    def _add_early_labels(self, labels: dict[str, tuple[int, Any]]) -> None:
        join, entries = self._join, np.zeros(len(labels), ENTRY)
        entries["key"], entries["flags"] = hash_id_keys(list(labels)), LIVE | REREAD
        entries["label_time"] = [timestamp for timestamp, _ in labels.values()]
        entries["label"] = [join.codes.encode_label(label) for _, label in labels.values()]
        entries["deadline"] = entries["label_time"] + join.rules.wait
        join.early_labels.index_rows(join.early_labels.append(entries))
