"""Compiled kernels on disk. An entry that is stale, damaged or open to other users is never read."""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = 32
_PACKAGE = Path(__file__).parent.parent


def _sources_digest() -> bytes | None:
    """None where the sources cannot be read, as in a frozen program: versions would share their entries."""
    with contextlib.suppress(OSError):
        if paths := sorted(_PACKAGE.rglob("*.py")):
            return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
    return None


# Taken at import, since an upgrade may replace the files under a running program.
_IMPORTED_SOURCES = _sources_digest()


def folder() -> Path | None:
    """Where entries are kept, if anywhere."""
    if _IMPORTED_SOURCES is None:
        return None
    try:
        chosen = Path(os.environ.get("LANEWISE_CACHE_DIR") or platformdirs.user_cache_dir("lanewise"))
        chosen = chosen.expanduser()
        chosen.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = chosen.stat()
    except (OSError, RuntimeError):  # the second for a user with no home
        return None
    if os.name == "posix" and (
        status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    ):
        return None
    return chosen


def _path(description: str) -> Path | None:
    key, parent = hashlib.sha256(f"{_IMPORTED_SOURCES!r} {description}".encode()), folder()
    return parent and parent / f"{key.hexdigest()}.bin"


def _checksum(path: Path, content: bytes) -> bytes:
    """Covers the name too, so that a whole entry under another's name counts as damaged."""
    return hashlib.sha256(path.name.encode() + content).digest()


def read(description: str) -> bytes | None:
    if path := _path(description):
        with contextlib.suppress(OSError):
            entry = path.read_bytes()
            if entry[:_CHECKSUM_BYTES] == _checksum(path, entry[_CHECKSUM_BYTES:]):
                return entry[_CHECKSUM_BYTES:]
    return None


def write(description: str, content: bytes) -> None:
    # After an upgrade this process may hold modules of both versions.
    if (path := _path(description)) and _sources_digest() == _IMPORTED_SOURCES:
        draft = path.with_suffix(f".{os.urandom(8).hex()}.draft")
        with contextlib.suppress(OSError):
            try:
                draft.touch(0o600)
                draft.write_bytes(_checksum(path, content) + content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
