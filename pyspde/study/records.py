"""Checksummed records: the unit of the journal and of checkpoints.

A record is a marker, two lengths, a CRC-32, a JSON header and raw arrays. A reader skips
whatever is damaged by looking for the next marker, so files are only ever appended to.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

MARKER = b"\x89SPDE\xfe\r\n"
PREFIX = struct.Struct("<8sQQI")
SEARCH_BYTES = 1 << 20

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Record:
    kind: str
    fields: dict[str, Any]
    arrays: Arrays = field(default_factory=dict)

    def encode(self) -> bytes:
        arrays = {name: np.asarray(array) for name, array in self.arrays.items()}
        layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
        header = json.dumps([self.kind, self.fields, layout], separators=(",", ":")).encode()
        body = b"".join([header, *(array.tobytes() for array in arrays.values())])
        return PREFIX.pack(MARKER, len(header), len(body), zlib.crc32(body, len(header))) + body


def read_records(path: Path) -> Iterator[Record]:
    """Every intact record of a file, in order. A missing file has none."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return
    with file:
        size, start = os.fstat(file.fileno()).st_size, 0
        while len(prefix := file.read(PREFIX.size)) == PREFIX.size:
            marker, header_size, body_size, checksum = PREFIX.unpack(prefix)
            if marker == MARKER and 0 < header_size <= body_size <= size - start:
                body = file.read(body_size)
                if zlib.crc32(body, header_size) == checksum:
                    yield _decode(body, header_size)
                    start += PREFIX.size + body_size
                    continue
            start = _seek_marker(file, start + 1)


def _decode(body: bytes, offset: int) -> Record:
    kind, fields, layout = json.loads(body[:offset])
    arrays = {}
    for name, dtype, shape in layout:
        array = np.frombuffer(body, dtype, math.prod(shape), offset)
        arrays[name] = array.reshape(shape).copy()
        offset += array.nbytes
    return Record(kind, fields, arrays)


def _seek_marker(file: BinaryIO, start: int) -> int:
    while True:
        file.seek(start)
        block = file.read(SEARCH_BYTES)
        if (found := block.find(MARKER)) >= 0:
            return file.seek(start + found)
        if len(block) < SEARCH_BYTES:
            return file.tell()
        start += SEARCH_BYTES - len(MARKER)
