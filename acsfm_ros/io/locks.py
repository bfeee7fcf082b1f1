"""One writer at a time. The system releases a lock when its holder dies."""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError

CLAIMED_BYTE = 2**30 + 1024
"""In the page that SQLite keeps free for locks, past its own. NFS turns `flock` into a lock on those too."""
_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, CLAIMED_BYTE, 1, 0)


def claim(path: Path) -> BinaryIO:
    """Keep other writers from this file, which is made if it is missing, until the result is closed."""
    file = path.open("ab")
    try:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, _LOCK)
    except BlockingIOError:
        file.close()
        raise InputError("locked: another run is writing to it") from None
    return file


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Claim a file that is there only while it is claimed, or after its holder was killed."""
    while True:
        with claim(path) as file:
            try:
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    continue
            except FileNotFoundError:  # its last holder removed it just now
                continue
            try:
                yield
                return
            finally:
                with suppress(OSError):
                    path.unlink()


def is_claimed(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_OFD_GETLK, _LOCK))[0] != fcntl.F_UNLCK)
