"""The framing by which a message names its schema in a registry."""

from stream_nb.records import BinaryColumn, HeaderTable

# If a record has such a header, it holds the frame of the record's key or value.
KEY_SCHEMA_ID_HEADER, SCHEMA_ID_HEADER = "__key_schema_id", "__value_schema_id"


def restore_frames(column: BinaryColumn, headers: HeaderTable, name: str) -> BinaryColumn:
    """Prepends each record's header of that name, if it has one."""
    frames = headers.get_values(name)
    if frames.lengths.max(initial=0) <= 0:
        return column
    return BinaryColumn.concat_by_row([frames, column]).mask(column.lengths >= 0)
