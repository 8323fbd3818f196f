"""Validates one JSON message and locates its fields, in compiled code.

A field is found by the hash of its dotted path, in which an array's elements are numbered. So a
literal dotted key and a nested path are the same field, and a message that has both is left to the
general parser.
"""

import numpy as np

from stream_nb.codecs.json.numbers import INVALID, parse_number, write_integer
from stream_nb.codecs.json.strings import (
    HAS_ESCAPE,
    QUOTE,
    skip_spaces,
    skip_string,
    unescape_string,
)
from stream_nb.kernel.arrays import Bytes, Floats, Ints, Ints2
from stream_nb.kernel.binary import HASH_BASIS, hash_byte, hash_bytes, peek_byte, shift_right
from stream_nb.kernel.compiler import compile_entry, compile_inline
from stream_nb.kernel.words import are_bytes_equal

OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, COMMA, COLON, _DOT = b"{}[,:."
ABSENT = -1  # The start of a field that the message does not have.
VALUE_START, VALUE_END = range(2)  # The columns of `locations`.
_NO_FIELD, _UNTRACKED = -1, 0
_CLOSER, _PATH, _ELEMENT_COUNT = range(3)  # The columns of `stack`.
# Messages usually repeat their keys in one order. Row n of `key_cache` has the last message's nth
# key, up to its colon, and what it resolved to.
_KEY_START, _KEY_LENGTH, _PARENT_PATH, _FIELD, _CHILD_PATH = range(5)
CACHED_KEY_COUNT = 1024
_LITERALS = np.array([[*literal.ljust(6, b"\0")] for literal in (b"null", b"true", b"false")])


def build_field_table(names: list[str | None]) -> tuple[Ints2, int] | None:
    """Returns a hash table from path to field index, and the number of fields. The fields are
    `names`, followed by the objects that contain them. Returns None if a path has two roles."""
    given = list(filter(None, names))
    parents = {name[:index] for name in given for index in range(len(name)) if name[index] == "."}
    if len(parents.union(given)) < len(parents) + len(given):
        return None
    paths = [*names, *parents]
    table = np.full((4 << len(paths).bit_length(), 2), _NO_FIELD)
    for field, path in enumerate(paths):
        if path is not None:
            _insert_path(table, np.frombuffer(path.encode(errors="surrogatepass"), np.uint8), field)
    return table, len(paths)


@compile_entry
def _insert_path(table: Ints2, path: Bytes, field: int) -> None:
    path_hash = hash_bytes(HASH_BASIS, path, 0, len(path))
    slot = find_slot(table, path_hash)
    table[slot, 0], table[slot, 1] = path_hash, field


@compile_inline
def find_slot(table: Ints2, key_hash: int) -> int:
    """The rows of `table` are a hash and a value, which is negative in an empty slot."""
    slot = (key_hash ^ shift_right(key_hash, 32)) & (len(table) - 1)
    while table[np.uint64(slot), 1] >= 0 and table[np.uint64(slot), 0] != key_hash:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compile_inline
def scan_message(
    data: Bytes,
    position: int,
    end: int,
    table: Ints2,
    name_count: int,
    locations: Ints2,
    numbers: Floats,
    stack: Ints2,
    key_cache: Ints2,
    scratch: Bytes,
) -> int:
    """Fills `locations` for each field, and `numbers` for each whose value is a number. Returns
    the union of the strings' flags, or INVALID unless the message is one valid object."""
    for field in range(len(locations)):
        locations[field, VALUE_START] = ABSENT
    position = skip_spaces(data, position, end)
    if peek_byte(data, position, end) != OPEN_OBJECT:
        return INVALID
    depth, flags, field, path, key_count = 0, 0, _NO_FIELD, HASH_BASIS, 0
    while True:
        start, byte = position, peek_byte(data, position, end)
        is_open = byte | 0x20 == OPEN_OBJECT
        if is_open:
            if depth == len(stack):
                return INVALID
            stack[depth, _CLOSER] = byte + 2
            stack[depth, _PATH] = path
            stack[depth, _ELEMENT_COUNT] = 0
            depth, position = depth + 1, skip_spaces(data, position + 1, end)
            is_open = peek_byte(data, position, end) != byte + 2
        elif byte == QUOTE:
            position, string_flags = skip_string(data, position, end)
            flags |= string_flags
        elif byte >= ord("a"):
            position = _skip_literal(data, position, end)
        else:
            number, position = parse_number(data, position, end)
            if field != _NO_FIELD:
                numbers[np.uint64(field)] = number
        if position == INVALID:
            return INVALID
        if field != _NO_FIELD:
            if locations[np.uint64(field), VALUE_START] != ABSENT:
                return INVALID
            locations[np.uint64(field), VALUE_START] = start
            locations[np.uint64(field), VALUE_END] = position

        while not is_open:
            position = skip_spaces(data, position, end)
            byte, position = peek_byte(data, position, end), skip_spaces(data, position + 1, end)
            if byte == COMMA:
                break
            if byte != stack[np.uint64(depth - 1), _CLOSER]:
                return INVALID
            depth -= 1
            if depth == 0:
                return flags if position == end else INVALID

        parent = key_hash = stack[np.uint64(depth - 1), _PATH]
        is_member = stack[np.uint64(depth - 1), _CLOSER] == CLOSE_OBJECT
        cached, key_count = (
            key_cache[np.uint64(key_count % CACHED_KEY_COUNT)],
            key_count + is_member,
        )
        if is_member and _matches_cached_key(data, position, end, parent, cached):
            position = skip_spaces(data, position + cached[_KEY_LENGTH], end)
            field, path = cached[_FIELD], cached[_CHILD_PATH]
            continue
        key_start, string_flags = position, 0
        if is_member:
            if peek_byte(data, position, end) != QUOTE:
                return INVALID
            key_end, string_flags = skip_string(data, position, end)
            if key_end == INVALID:
                return INVALID
            flags |= string_flags
            if parent != _UNTRACKED:
                if string_flags & HAS_ESCAPE:
                    length = unescape_string(data, position, end, scratch, 0)[0]
                    if length == INVALID:
                        return INVALID
                    key_hash = hash_bytes(parent, scratch, 0, length)
                else:
                    key_hash = hash_bytes(parent, data, position + 1, key_end - 1)
            position = skip_spaces(data, key_end, end)
            if peek_byte(data, position, end) != COLON:
                return INVALID
            position += 1
        elif parent != _UNTRACKED:
            length = write_integer(scratch, 0, stack[depth - 1, _ELEMENT_COUNT])
            key_hash = hash_bytes(parent, scratch, 0, length)
            stack[depth - 1, _ELEMENT_COUNT] += 1
        field = (
            _NO_FIELD if parent == _UNTRACKED else table[np.uint64(find_slot(table, key_hash)), 1]
        )
        path = hash_byte(key_hash, _DOT) if field >= name_count else _UNTRACKED
        if is_member and not string_flags:
            cached[_KEY_START], cached[_KEY_LENGTH] = key_start, position - key_start
            cached[_PARENT_PATH], cached[_FIELD], cached[_CHILD_PATH] = parent, field, path
        position = skip_spaces(data, position, end)


@compile_inline
def _matches_cached_key(data: Bytes, position: int, end: int, parent: int, cached: Ints) -> bool:
    length = cached[_KEY_LENGTH]
    is_candidate = 0 < length <= end - position and cached[_PARENT_PATH] == parent
    return is_candidate and are_bytes_equal(data, cached[_KEY_START], position, length)


@compile_inline
def _skip_literal(data: Bytes, position: int, end: int) -> int:
    first = peek_byte(data, position, end)
    literal = (first == ord("t")) + 2 * (first == ord("f"))
    length = 0
    while _LITERALS[literal, length]:
        if peek_byte(data, position + length, end) != _LITERALS[literal, length]:
            return INVALID
        length += 1
    return position + length
