"""Writing and reading the bytes of a model, by path or through an open file."""

import os
import stat
from contextlib import suppress
from typing import Any


def write(target: Any, content: bytes) -> None:
    """A path gets all of `content`, or keeps what it had."""
    if hasattr(target, "write"):
        rest = memoryview(content)
        # An unbuffered file may take only a part.
        while rest and (n_written := target.write(rest)) is not None:
            rest = rest[n_written:]
        return
    path = os.fsdecode(target)
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            device.write(content)
        return
    path = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(path), f".forestrs-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.remove(draft)


def read(source: Any) -> bytes:
    if hasattr(source, "read"):
        content = source.read()
        if not isinstance(content, bytes):
            raise TypeError("load needs a file that is open in binary mode")
        return content
    with open(os.fspath(source), "rb") as file:
        return file.read()
