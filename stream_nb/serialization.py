"""The envelope of all stored data: a tag, a version, a checksum, then MessagePack with arrays."""

import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_nb.errors import BadModel

FORMAT_VERSION = 2
_MAGIC = b"stream-nb\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sHI")
_ARRAY_EXT_CODE = 1
_DTYPES = ("<f8", "<i8", "<i4", "|u1", "|b1")


def serialize_content(content: dict[str, Any]) -> bytes:
    body = msgspec.msgpack.encode(content, enc_hook=_encode_numpy)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(body)) + body


def deserialize_content(data: bytes) -> dict[str, Any]:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise BadModel("it was not written by stream-nb")
    _, version, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise BadModel(
            f"the data has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade"
        )
    body = memoryview(data)[_HEADER.size :]
    if version < 1 or zlib.crc32(body) != checksum:
        raise BadModel("the checksum does not match: the data is cut short or damaged")
    try:
        return msgspec.msgpack.decode(body, type=dict[str, Any], ext_hook=_decode_array)
    except (ValueError, TypeError, IndexError, RecursionError) as error:
        raise BadModel(f"the MessagePack body is damaged: {error}") from None


@contextmanager
def translate_load_errors(description: str) -> Iterator[None]:
    """Converts errors from invalid content to a `BadModel` that names `description`."""
    try:
        yield
    except BadModel as error:
        raise BadModel(f"cannot open {description}: {error}") from None
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise BadModel(f"cannot open {description}: the content is not valid ({error!r})") from None


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to. If the block succeeds, that file replaces `path`.

    The temporary path is in a private directory, which is deleted with any scratch files in it.
    """
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".stream-nb-", dir=path.parent) as directory:
        temporary_path = Path(directory, "content")
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)


def write_atomically(path: Path, data: bytes) -> None:
    """After any failure, `path` holds either all of its old content or all of `data`."""
    try:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path.resolve())) from None


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"{type(value).__name__} cannot be stored")
    header = struct.pack(
        f"<BB{value.ndim}q", _DTYPES.index(value.dtype.str), value.ndim, *value.shape
    )
    return msgspec.msgpack.Ext(_ARRAY_EXT_CODE, header + value.tobytes())


def _decode_array(code: int, data: memoryview) -> Any:
    if code != _ARRAY_EXT_CODE or len(data) < 2 + 8 * data[1]:
        raise ValueError("an array has no header")
    shape = struct.unpack_from(f"<{data[1]}q", data, 2)
    return np.frombuffer(data[2 + 8 * len(shape) :], _DTYPES[data[0]]).reshape(shape).copy()
