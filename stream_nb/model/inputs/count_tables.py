"""Tables with a column per token, dense or sparse, as the token presets take them."""

from typing import Any

import numpy as np

from stream_nb.definitions.values import to_key
from stream_nb.kernel import ragged
from stream_nb.kernel.arrays import Floats
from stream_nb.model.inputs.batch import EventBatch, LabelColumn
from stream_nb.model.inputs.cells import join_symbols
from stream_nb.model.inputs.columns import RowErrors, to_numbers
from stream_nb.model.inputs.tables import InputTable


class CountTable(InputTable):
    """Each row is a dict of token counts. Null and unstored entries are omitted."""

    def __init__(self, X: Any) -> None:
        self.sparse = X.tocsr() if hasattr(X, "tocsr") else None
        super().__init__(X if self.sparse is None else np.broadcast_to(0, X.shape))
        if self.frame is not None and self.names and hasattr(X, "sparse"):
            self.sparse = X.sparse.to_coo().tocsr()

    def to_batch(
        self, labels: LabelColumn, weights: Floats | None, threshold: float, errors: RowErrors
    ) -> EventBatch:
        if self.sparse is not None:
            present = ~np.isnan(self.sparse.data)
            sizes = np.diff(ragged.compute_starts(present)[self.sparse.indptr])
            columns, counts = self.sparse.indices[present], self.sparse.data[present]
        else:
            values = self._to_dense(errors)
            present = ~np.isnan(values)
            included = present & ((values != 0) | (threshold < 0))
            if self.rows:
                # A zero only adds its token to the vocabulary, so one per column is enough.
                learnable = labels.get_learnable_mask(weights)
                first_cells = (
                    (present & learnable[:, None]).argmax(axis=0),
                    np.arange(len(self.names)),
                )
                included[first_cells] = present[first_cells]
            sizes, columns, counts = included.sum(axis=1), included.nonzero()[1], values[included]
        used, columns = np.unique(columns, return_inverse=True)
        names = [self.names[column] for column in used.tolist()]
        joined = join_symbols(
            [name if isinstance(name, str) else str(to_key(name)) for name in names]
        )
        symbol_bytes = np.frombuffer(joined, np.uint8)
        starts = np.append(0, np.flatnonzero(symbol_bytes == 0) + 1)
        text, _ = ragged.take_rows(symbol_bytes, starts, columns)
        cells = (sizes.astype(np.int32).tobytes(), text.tobytes(), counts.astype(float).tobytes())
        return EventBatch.from_columns(np.empty((self.rows, 0)), [cells], labels, weights, errors)

    def _to_dense(self, errors: RowErrors) -> Any:
        if (values := self.to_matrix(list(self.names))) is not None:
            return values.astype(np.float64, copy=False)
        columns = [to_numbers(self.get_column(name), name, errors) for name in self.names]
        return np.array(columns, np.float64).reshape(len(columns), self.rows).T
