"""Compiled kernels on disk. An entry that is stale, damaged or open to other users is never read."""

import contextlib
import hashlib
import os
import re
import stat
import time
from functools import cache
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = 32
_KEPT_SECONDS = 30 * 24 * 3600
_NAME = re.compile(r"(?P<version>[0-9a-f]{64})-[0-9a-f]{32}\.(bin|\w+\.draft)")
_PACKAGE = Path(__file__).parent.parent


def _sources_digest() -> str | None:
    """None where the sources cannot be read, as in a frozen program: versions would share their entries."""
    with contextlib.suppress(OSError):
        if paths := sorted(_PACKAGE.rglob("*.py")):
            return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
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
    key, parent = hashlib.sha256(description.encode()), folder()
    return parent and parent / f"{_IMPORTED_SOURCES}-{key.hexdigest()[:32]}.bin"


@cache
def _sweep(parent: Path, version: str) -> None:
    """Remove what other versions wrote long ago. The folder may hold the user's own files too."""
    for path in parent.iterdir():
        if (entry := _NAME.fullmatch(path.name)) and entry["version"] != version:
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    path.unlink()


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
            _sweep(path.parent, _IMPORTED_SOURCES)
            try:
                draft.touch(0o600)
                draft.write_bytes(_checksum(path, content) + content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
