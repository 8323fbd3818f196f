"""The generated streams that are timed. Each is seeded by its name."""

import secrets
import zlib
from dataclasses import dataclass, field

import msgspec
import numpy as np
import polars as pl

LABEL_DELAY = 1_000
VOCABULARY_SIZE = 50_000
BATCH_SIZES = (1_000, 4_000, 16_000, 64_000)


@dataclass(frozen=True)
class Workload:
    name: str
    row_count: int  # Each section's input size is a multiple of it.
    class_count: int = 2
    number_count: int = 0
    number_kind: str = "gaussian"
    category_count: int = 0
    cardinality: int = 20
    word_count: int = 0
    text_kind: str = "multinomial"
    options: dict = field(default_factory=dict)
    has_late_labels: bool = False
    is_headline: bool = False  # Adds the slow contenders to the defaults.
    partition_count: int = 1
    has_single_record_batches: bool = False
    format: str = "json"  # Or "avro" or "protobuf", with a schema registry.
    invalid_interval: int = 0  # One message in this many is truncated.

    @property
    def is_adaptive(self):
        return bool(self.options.get("adaptive"))

    @property
    def is_topic_only(self):
        has_records = self.has_single_record_batches or self.invalid_interval
        return self.partition_count > 1 or has_records or self.has_registry

    @property
    def has_registry(self):
        return self.format != "json"

    @property
    def number_names(self):
        return [f"x{index}" for index in range(self.number_count)]

    @property
    def category_names(self):
        return [f"c{index}" for index in range(self.category_count)]

    @property
    def class_names(self):
        return [f"class{index}" for index in range(self.class_count)]

    @property
    def features(self):
        kinds = dict.fromkeys(self.number_names, self.number_kind)
        kinds |= dict.fromkeys(self.category_names, "categorical")
        return kinds | ({"text": self.text_kind} if self.word_count else {})

    @property
    def batch_sizes(self):
        """The candidates for a peer's best batch size. Wide workloads have only the small ones."""
        return [size for size in BATCH_SIZES if size <= self.row_count // 7]

    def generate_table(self, row_count):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        y = rng.integers(self.class_count, size=row_count)
        columns = {"id": pl.int_range(row_count, eager=True)}
        for name in self.number_names:
            means = rng.normal(scale=1.5 / self.number_count**0.5, size=self.class_count)
            columns[name] = (rng.normal(size=row_count) + means[y]).round(4)
        for name in self.category_names:
            codes = rng.integers(self.cardinality, size=row_count)
            codes += y * (rng.random(row_count) < 0.3)
            columns[name] = "v" + pl.Series(codes % self.cardinality).cast(pl.String)
        if self.word_count:
            shape = (row_count, self.word_count)
            ranks = (VOCABULARY_SIZE ** rng.random(shape)).astype(int)  # Zipf's law.
            ranks = (ranks + y[:, None] * (rng.random(shape) < 0.2)) % VOCABULARY_SIZE
            words = pl.Series(_generate_vocabulary(rng)).gather(ranks.ravel()).reshape(shape)
            columns["text"] = words.arr.join(" ")
        return pl.DataFrame(columns | {"y": "class" + pl.Series(y).cast(pl.String)})

    def write_settings(self, directory, registry_url=None, **kafka):
        sections = {"events": {"label": "y", "id": "id"}, "features": self.features}
        sections |= {"model": self.options} | ({"kafka": kafka} if kafka else {})
        sections |= {"schema_registry": {"url": registry_url}} if self.has_registry else {}
        path = directory / f"{secrets.token_hex(4)}.toml"
        path.write_bytes(msgspec.toml.encode(sections))
        return path


def _generate_vocabulary(rng):
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (VOCABULARY_SIZE, 10)).tolist()
    lengths = rng.integers(3, 10, VOCABULARY_SIZE).tolist()
    return ["".join(word[:length]) for word, length in zip(letters, lengths, strict=True)]


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("4 numbers", 1_000_000, number_count=4),
        Workload("8 numbers", 1_000_000, number_count=8, is_headline=True),
        Workload("20 numbers, 5 classes", 600_000, 5, number_count=20, is_headline=True),
        Workload("54 numbers, 7 classes", 300_000, 7, number_count=54),
        Workload("500 numbers, 3 classes", 40_000, 3, number_count=500),
        Workload("12 numbers, 100 classes", 200_000, 100, number_count=12),
        Workload("10 binned, 3 classes", 600_000, 3, number_count=10, number_kind="binned"),
        Workload("10 categories, 3 classes", 600_000, 3, category_count=10),
        Workload("3 categories of 100,000 values", 600_000, category_count=3, cardinality=100_000),
        Workload("15 words, multinomial", 400_000, word_count=15),
        Workload("15 words, bernoulli", 400_000, word_count=15, text_kind="bernoulli"),
        Workload("15 words, complement", 400_000, word_count=15, text_kind="complement"),
        Workload("300 words, 20 classes", 30_000, 20, word_count=300),
        Workload("mixed, 4 classes", 400_000, 4, number_count=6, category_count=4, word_count=8),
        Workload("8 numbers, forgetting", 1_000_000, number_count=8, options={"half_life": 5e3}),
        Workload("8 numbers, adaptive", 500_000, number_count=8, options={"adaptive": True}),
        Workload("8 numbers, late labels", 500_000, number_count=8, has_late_labels=True),
        Workload("8 numbers, unbatched", 120_000, number_count=8, has_single_record_batches=True),
        Workload("8 numbers, 1% bad", 800_000, number_count=8, invalid_interval=100),
        Workload("8 numbers, 50 partitions", 800_000, number_count=8, partition_count=50),
        Workload("8 numbers, Avro", 1_000_000, number_count=8, format="avro"),
        Workload("8 numbers, Protobuf", 1_000_000, number_count=8, format="protobuf"),
    )
}
