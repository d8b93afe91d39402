"""Files of binary records: TFRecord's frames, and records of one length."""

import gzip
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.codecs import files
from numtensor.errors import DataLossError, DTypeError, FailedPreconditionError, InvalidArgumentError
from numtensor.kernels.memory import INT64, allocate
from numtensor.ops.arguments import operand
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.storage import Array, padded, take_runs
from numtensor.tensor.strings import Strings, text_from
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

LONGEST_RECORD = 1 << 30
_BYTE = np.dtype(np.uint8)


def read_tfrecords(path: str, compression: str | None) -> Iterator[pa.Array]:
    framing, rest, position, needed = kernels.framing, b"", 0, 0
    with files.opened(path, compression) as read:
        # Reading at most as much again as is held bounds the memory by what the file really has.
        while more := read(max(files.CHUNK_BYTES, min(needed - len(rest), len(rest)))):
            data = np.frombuffer(rest := rest + more, _BYTE)
            out, ends = allocate(data.shape, _BYTE), allocate((len(data) // 16 + 1,), INT64)
            count, used, status = framing.read_records(data, framing.checksum_tables(), out, ends)
            if count:
                yield text_from(out, ends[: count + 1].copy())
            rest, position = rest[used:], position + used
            if status != framing.INCOMPLETE:
                hint = " Is it a TFRecord file, and is compression_type right?" * (not position)
                raise DataLossError(f"{path!r}: the record at byte {position:,} fails its checksum.{hint}")
            needed = int.from_bytes(rest[:8], "little") if len(rest) >= framing.HEADER_BYTES else 0
            if needed > LONGEST_RECORD:
                raise DataLossError(
                    f"{path!r}: the record at byte {position:,} is longer than {LONGEST_RECORD:,} bytes."
                )
    if rest:
        raise DataLossError(f"{path!r} is cut: it ends within the record at byte {position:,}.")


def read_fixed_records(path: str, compression: str | None, size: int, header: int, footer: int) -> Iterator[pa.Array]:
    rest, position = b"", 0
    with files.opened(path, compression) as read:
        while more := read(max(files.CHUNK_BYTES, len(rest))):
            skipped = min(max(header - position, 0), len(more))
            rest, position = rest + more[skipped:], position + len(more)
            if (count := (len(rest) - footer) // size) > 0:
                yield text_from(rest, np.arange(count + 1) * size)
                rest = rest[count * size :]
    if position < header or len(rest) != footer:
        raise DataLossError(
            f"{path!r} is cut, or the sizes are wrong: its {position:,} bytes are not a header of {header:,}, whole "
            f"records of {size:,} and a footer of {footer:,}."
        )


@dataclass
class TFRecordOptions:
    """How a `TFRecordWriter` compresses: "GZIP", "ZLIB", or "" for not at all."""

    compression_type: str | None = None


class TFRecordWriter:
    """Writes records to a file, as a context manager or until `close`. Without `options`, ".gz" means "GZIP"."""

    def __init__(self, path: Any, options: TFRecordOptions | str | None = None) -> None:
        (name,), kind = files.paths_of(path), getattr(options, "compression_type", options)
        kind = "GZIP" * (os.path.splitext(name)[1].lower() == ".gz") if kind is None else str(kind).upper()
        if kind not in ("", "GZIP", "ZLIB"):
            raise InvalidArgumentError(f"A TFRecord file is compressed as 'GZIP', 'ZLIB' or ''; got {options!r}.")
        self._file: Any = gzip.open(name, "wb", 6) if kind == "GZIP" else open(name, "wb")  # noqa: SIM115
        self._compressor = zlib.compressobj() if kind == "ZLIB" else None

    def write(self, record: Any) -> None:
        """Append one record: bytes, text or a string tensor."""
        content = (
            record.numpy() if isinstance(record, Tensor) else record.encode() if isinstance(record, str) else record
        )
        if not isinstance(content, bytes | bytearray):
            raise DTypeError(f"A record is bytes; got a {type(record).__name__}. Use example.SerializeToString().")
        if len(content) > LONGEST_RECORD:
            raise InvalidArgumentError(f"A record is at most {LONGEST_RECORD:,} bytes long; got {len(content):,}.")
        if self._file.closed:
            raise FailedPreconditionError("This writer is closed.")
        length = struct.pack("<Q", len(content))
        frame = b"".join([length, _checksum(length), content, _checksum(content)])
        self._file.write(frame if self._compressor is None else self._compressor.compress(frame))

    def flush(self) -> None:
        """Hand what was written so far to the system."""
        self._file.write(b"" if self._compressor is None else self._compressor.flush(zlib.Z_SYNC_FLUSH))
        self._file.flush()

    def close(self) -> None:
        """Finish the file."""
        if self._compressor is not None and not self._file.closed:
            self._file.write(self._compressor.flush())
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_compressor"):
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _checksum(content: bytes | bytearray) -> bytes:
    framing = kernels.framing
    return struct.pack("<I", framing.masked_checksum(np.frombuffer(content, _BYTE), framing.checksum_tables()))


def _decode_raw(x: Strings, dtype: dtypes.DType, little_endian: bool, length: int | None) -> Array:
    data, offsets = x.spelled_out().buffers
    lengths = offsets[1:] - offsets[:-1]
    size = int(lengths.max(initial=0)) if length is None else length
    if size % dtype.size or (length is None and (lengths != size).any()):
        raise InvalidArgumentError(
            f"decode_raw needs strings of one length, a multiple of {dtype.size}; got {lengths.min()} to "
            f"{lengths.max()} bytes. fixed_length pads and cuts them."
        )
    rows: Any = (
        data
        if (lengths == size).all()
        else padded(take_runs(data, offsets[:-1], lengths.clip(0, size)), np.zeros((), _BYTE), size)
    )
    values = rows.reshape(-1).view(dtype.dtype.newbyteorder("<" if little_endian else ">"))
    return (rows != 0 if dtype.is_bool else values.astype(dtype.dtype)).reshape(*x.shape, size // dtype.size)


def _decode_raw_block(x: Strings, **attributes: Any) -> Any:
    even = attributes["length"] is not None or not np.ptp(np.diff(x.spelled_out().buffers[1]))
    return _decode_raw(x, **attributes) if even else NotImplemented


_DECODE_RAW = Op(
    "decode_raw",
    _decode_raw,
    lambda x, dtype, little_endian, length: Abstract((*x.shape, length and length // dtype.size), dtype.dtype),
    _decode_raw_block,
    devices=Devices.CPU,
)


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, fixed_length: Any = None, name: str | None = None
) -> Tensor:
    """The numbers that each string's bytes stand for, on a new last axis. `fixed_length` pads or cuts the bytes."""
    if (dtype := dtypes.as_dtype(out_type)) is dtypes.string:
        raise DTypeError("decode_raw gives numbers or booleans, not strings.")
    length = None if fixed_length is None else whole_number("fixed_length", fixed_length, 1, LONGEST_RECORD)
    return apply(
        _DECODE_RAW, operand(input_bytes, dtypes.string), dtype=dtype, little_endian=bool(little_endian), length=length
    )
