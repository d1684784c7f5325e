"""Writing a file whole or not at all."""

import os
import secrets
from os import PathLike
from pathlib import Path


def write_atomically(path: str | PathLike[str], text: str) -> None:
    """Replace the file at `path`, or leave it as it was."""
    target = Path(path).resolve()
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device is written to, never replaced.
        Path(path).write_text(text, encoding="utf-8")
        return
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", encoding="utf-8", newline="") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode & 0o777)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
