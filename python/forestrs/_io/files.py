"""Writing and reading the bytes of a model, by path or through an open file."""

import os
import stat
from contextlib import suppress
from typing import Any


def write(target: Any, content: bytes) -> None:
    """Write to an open file or a path. A regular file is replaced atomically, so a failed write
    leaves its old content."""
    if hasattr(target, "write"):
        rest = memoryview(content)
        # An unbuffered file may accept only part of the bytes in one call.
        while rest and (n_written := target.write(rest)) is not None:
            rest = rest[n_written:]
        return
    path = os.fsdecode(target)
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            device.write(content)
        return
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".forestrs-{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.remove(temporary)


def read(source: Any) -> bytes:
    if hasattr(source, "read"):
        content = source.read()
        if not isinstance(content, bytes):
            raise TypeError("load needs a file that is open in binary mode")
        return content
    with open(os.fspath(source), "rb") as file:
        return file.read()
