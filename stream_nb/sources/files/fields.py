"""Maps the fields that the settings name to the columns of a file."""

from contextlib import suppress

from stream_nb.codecs.metadata import KEY_FIELD
from stream_nb.definitions.values import format_value
from stream_nb.definitions.vectors import VectorLengths, list_element_names, list_numeric_names
from stream_nb.errors import UsageError
from stream_nb.model import FeatureSchema
from stream_nb.settings import Settings
from stream_nb.sources.files.json_lines import JsonLinesReader
from stream_nb.sources.files.table import TableReader
from stream_nb.sources.files.vectors import find_column_length


class FieldMapping:
    """Lists the fields that are present, by settings name. `other_names` includes the vectors.

    If `is_prepared`, a function will create and repair fields. Then none is required, and numeric
    ones are in `lenient_numeric_names`, whose invalid cells are not rejected.
    """

    def __init__(
        self,
        table: TableReader,
        settings: Settings,
        needs_label: bool = True,
        is_prepared: bool = False,
    ) -> None:
        roles, schema = settings.events, FeatureSchema(settings.features)  # type: ignore[arg-type]
        self.notices: list[str] = []
        self.columns: list[str] = []  # The same fields, by their name in the file.
        self._table, self._is_prepared = table, is_prepared
        # In JSON Lines, a field may first appear after the sample.
        has_fixed_columns = not isinstance(table, JsonLinesReader)
        self.vector_lengths = {
            name: length
            for name, length in schema.vector_lengths.items()
            if not is_prepared and _find_column(table, name)
        }
        elements = {
            element
            for name, length in self.vector_lengths.items()
            for element in list_element_names(name, length)
        }
        numbers = [str(name) for name in schema.numeric_names if name not in schema.time_columns]
        numeric_names = [
            name
            for name in [*numbers, roles.weight]
            if name and name not in elements and self._resolve_field(name, has_fixed_columns)
        ]
        self.numeric_names = [] if is_prepared else numeric_names
        self.lenient_numeric_names = numeric_names if is_prepared else []
        required = {str(feature.name): has_fixed_columns for feature in schema.symbolic}
        required |= dict.fromkeys(map(str, schema.time_columns), has_fixed_columns)
        required |= dict.fromkeys(self.vector_lengths, True)
        required |= {roles.id or "": False, roles.label: has_fixed_columns and needs_label}
        copied_names = [*settings.output.copy_fields, roles.timestamp or ""]
        required |= {name: has_fixed_columns for name in copied_names if name not in numeric_names}
        self.other_names = [
            name
            for name, is_required in required.items()
            if name and self._resolve_field(name, is_required)
        ]

    def _resolve_field(self, name: str, required: bool) -> bool:
        """Returns whether the file has the field. Raises UsageError if a required one is absent."""
        if self._is_prepared and name not in self._table.columns:
            return False
        try:
            column = self._table.resolve(name)
        except UsageError as error:
            if required:
                raise
            self.notices.append(str(error))
            return False
        if column != name and isinstance(self._table, JsonLinesReader):
            raise UsageError(
                f"{self._table.name} has {format_value(column)} where the settings have "
                f"{format_value(name)}; "
                "JSON keys must match exactly, as they must on a topic"
            )
        self.columns.append(column)
        return True


def replace_key_field(settings: Settings) -> Settings:
    """A file has no keys, so the rows of its change events are identified by their column "id"."""
    if not (settings.events.envelope and settings.events.id == KEY_FIELD):
        return settings
    return settings.model_copy(update={"events": settings.events.model_copy(update={"id": "id"})})


def measure_vectors(table: TableReader, settings: Settings) -> VectorLengths:
    """Returns the length of each numeric feature whose sampled cells are vectors."""
    return {
        name: length
        for name in list_numeric_names(settings.features)
        if (column := _find_column(table, name))
        and (length := find_column_length(table.sample[column]))
    }


def _find_column(table: TableReader, name: str) -> str | None:
    """Returns the column that matches `name`, unless it is absent or holds nested fields."""
    with suppress(UsageError):
        if (column := table.resolve(name)) in table.sample:
            return column
    return None
