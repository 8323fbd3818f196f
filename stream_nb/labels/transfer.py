"""Carries the events of a join through a model file."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_nb.errors import BadModel
from stream_nb.labels.join import LabelJoin
from stream_nb.labels.payloads import PayloadLayout
from stream_nb.labels.table import ENTRY, Entries
from stream_nb.records import BinaryColumn

BLOCK_ROWS = 50_000


def export_events(join: LabelJoin) -> list[dict[str, Any]]:
    """Returns the value for `Learner.pending_events`."""
    table, layout, blocks = join.events, join.layout, []
    for start in range(0, len(table.entries), BLOCK_ROWS):
        if len(rows := table.list_live_rows(start, start + BLOCK_ROWS)):
            entries, payloads = table.entries.take(rows), table.get_payloads(rows)
            entries["payload_end"] = payloads.lengths
            blocks.append(
                {
                    "numeric_names": layout.numeric_names,
                    "symbolic_names": layout.symbolic_names,
                    "has_weights": layout.has_weights,
                    "entries": entries.tobytes(),
                    "payloads": payloads.join_rows(),
                }
            )
    return blocks


def import_events(
    blocks: list[dict[str, Any]], layout: PayloadLayout
) -> Iterator[tuple[Entries, BinaryColumn]]:
    """Yields each block in `layout`, which may have more features."""
    for block in blocks:
        source = PayloadLayout(
            tuple(block["numeric_names"]), tuple(block["symbolic_names"]), block["has_weights"]
        )
        if source.symbolic_names != layout.symbolic_names[: len(source.symbolic_names)]:
            raise BadModel("its waiting events have their features in another order")
        entries = np.frombuffer(block["entries"], ENTRY).copy()
        payloads = BinaryColumn.from_lengths(block["payloads"], entries["payload_end"])
        yield entries, payloads if source == layout else layout.convert(payloads, source)
