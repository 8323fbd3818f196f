"""Splits the stream into blocks, and takes a random sample of each block's feature values."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stream_nb.kernel.arrays import (
    Bytes,
    Floats,
    Floats2,
    Ints,
    Ints2,
    SmallInts2,
    get_read_only_view,
)
from stream_nb.kernel.compiler import compile_entry
from stream_nb.kernel.words import find_nul
from stream_nb.model import (
    SEED,
    CurrentEvent,
    EventBatch,
    FeatureSchema,
    hash_symbol,
    join_symbols,
    tokenize_cells,
)

SAMPLE_SIZE = 500
DEFAULT_STRIDE = 4
TOKEN_DRAWS = 8
ABSENT, EMPTY = 0, 1  # Sentinel hashes: a missing value, and a value with no token.


class BlockSampler:
    """`numbers` has a row per numeric feature and `hashes` a row per draw: one of each category,
    several of each token feature. Both have a column per sampled event. A block has SAMPLE_SIZE
    strides, and one random event of each is sampled, since a fixed one would alias with periodic
    data."""

    def __init__(self, schema: FeatureSchema) -> None:
        has_tokens = np.array(
            [feature.value_type == "tokens" for feature in schema.symbolic], np.int64
        )
        self.draw_counts = np.where(has_tokens, TOKEN_DRAWS, 1)
        self.draw_starts = np.append(0, np.cumsum(self.draw_counts))
        self.numbers = np.zeros((len(schema.numeric), SAMPLE_SIZE))
        self._time_rows = list(schema.time_columns.values())
        self.hashes = np.zeros((self.draw_starts[-1], SAMPLE_SIZE), np.int64)
        self._event = event = CurrentEvent()
        event.is_tokenized, event.present = has_tokens, np.zeros_like(has_tokens)
        event.firsts = np.zeros_like(self.draw_starts)
        rng = np.random.default_rng(0)
        self._sample_strides = np.arange(SAMPLE_SIZE) + rng.random(SAMPLE_SIZE)
        self._sample_rows = np.zeros(SAMPLE_SIZE, np.int64)
        self._draw_quantiles = rng.random((SAMPLE_SIZE, 1)) + np.arange(TOKEN_DRAWS)
        self._draw_quantiles /= TOKEN_DRAWS
        self._position = self._sampled_count = 0
        self.set_stride(DEFAULT_STRIDE)

    def set_stride(self, stride: int) -> None:
        """Applies to the rest of the current block, as if the whole block had had this stride."""
        self._sample_rows[:] = self._sample_strides * stride
        self._position, self.stride = self._sampled_count * stride, stride

    def iter_blocks(self, batch: EventBatch) -> Iterator[None]:
        """Yields each time that a block's sample is complete."""
        if len(self.hashes):
            self._event.reserve_text_capacity(int(np.diff(batch.text_starts).max(initial=0)))
        inputs: list[Any] = [batch.numbers, batch.sizes, batch.text, batch.text_starts]
        arrays: list[Any] = [
            get_read_only_view(array) for array in (*inputs, batch.counts, batch.count_starts)
        ]
        sampler_arrays = (
            self._event,
            self._sample_rows,
            self._draw_quantiles,
            self.draw_starts,
            self.numbers,
            self.hashes,
        )
        start = -self._position  # The block's first row, relative to `batch`.
        block_size = SAMPLE_SIZE * self.stride
        while True:
            self._sampled_count = _sample_events(
                start, self._sampled_count, *sampler_arrays, *arrays
            )
            if start + block_size > len(batch):
                break
            # Time always advances, so only its absence is drift.
            self.numbers[self._time_rows] *= 0
            yield
            start, self._sampled_count = start + block_size, 0
        self._position = len(batch) - start

    def get_draws(self, cell: int) -> Ints2:
        return self.hashes[self.draw_starts[cell] : self.draw_starts[cell + 1]]


def hash_values(values: Sequence[str], cell: int) -> Ints:
    """The hashes that a sample holds for `values`, which are in the model's normalized form."""
    hashes = np.zeros(len(values), np.int64)
    _hash_symbols(SEED, cell, np.frombuffer(join_symbols(values), np.uint8), hashes)
    return hashes


@compile_entry
def _sample_events(
    start: int,
    sampled_count: int,
    event: CurrentEvent,
    sample_rows: Ints,
    draw_quantiles: Floats2,
    draw_starts: Ints,
    sampled_numbers: Floats2,
    sampled_hashes: Ints2,
    numbers: Floats2,
    sizes: SmallInts2,
    text: Bytes,
    text_starts: Ints,
    counts: Floats,
    count_starts: Ints,
) -> int:
    while sampled_count < len(sample_rows) and start + sample_rows[sampled_count] < len(numbers):
        row = start + sample_rows[sampled_count]
        for column in range(len(sampled_numbers)):
            sampled_numbers[column, sampled_count] = numbers[row, column]
        if len(sampled_hashes):
            event.text = text[text_starts[row] : text_starts[row + 1]]
            tokenize_cells(event, sizes[row], counts[count_starts[row] : count_starts[row + 1]])
        for cell in range(len(draw_starts) - 1):
            token, end, total = event.firsts[cell], event.firsts[cell + 1], 0.0
            for index in range(token, end):
                total += event.amounts[index]
            cumulative_count = 0.0
            for draw in range(draw_starts[cell + 1] - draw_starts[cell]):
                value_hash = EMPTY if event.present[cell] else ABSENT
                if total > 0:  # A token is drawn in proportion to its count.
                    target_count = draw_quantiles[sampled_count, draw] * total
                    while (
                        token + 1 < end and cumulative_count + event.amounts[token] <= target_count
                    ):
                        cumulative_count += event.amounts[token]
                        token += 1
                    value_hash = event.hashes[token]
                sampled_hashes[draw_starts[cell] + draw, sampled_count] = value_hash
        sampled_count += 1
    return sampled_count


@compile_entry
def _hash_symbols(seed: int, cell: int, text: Bytes, hashes: Ints) -> None:
    start = 0
    for index in range(len(hashes)):
        end = find_nul(text, start)
        hashes[index] = hash_symbol(seed, cell, text, start, end, 0)
        start = end + 1
