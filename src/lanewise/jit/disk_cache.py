"""Compiled kernels on disk. An entry that is stale, damaged or open to other users is never read."""

import contextlib
import hashlib
import os
import stat
from functools import cache
from pathlib import Path

_CHECKSUM_BYTES = 32
_PACKAGE = Path(__file__).parent.parent


@cache
def _sources_digest() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _folder() -> Path | None:
    chosen = os.environ.get("LANEWISE_CACHE_DIR")
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_cache_dir("lanewise")
    try:
        os.makedirs(chosen, mode=0o700, exist_ok=True)
        status = os.stat(chosen)
    except OSError:
        return None
    if os.name == "posix" and (
        status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    ):
        return None
    return Path(chosen)


def _path(description: str) -> Path | None:
    folder = _folder()
    return folder and folder / f"{hashlib.sha256(_sources_digest() + description.encode()).hexdigest()}.bin"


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
    if path := _path(description):
        draft = path.with_suffix(f".{os.urandom(8).hex()}.draft")
        with contextlib.suppress(OSError):
            try:
                draft.touch(0o600)
                draft.write_bytes(_checksum(path, content) + content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
