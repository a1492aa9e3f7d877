"""Writing output files."""

import os
import secrets
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from titofuzz.errors import UsageError

STATE_FOLDER = Path(".titofuzz")
LAST_RUN = STATE_FOLDER / "last-run.json"
_LOCK_SECONDS = 120


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Whatever goes wrong, the file is either the old one or the whole new one. It keeps its mode and group."""
    try:
        # A device such as /dev/stdout cannot be replaced, and neither may a log that it leads to.
        with path.open("ab") if is_appended_to(path) else _drafting(_real(path)) as file:
            yield file
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def is_appended_to(path: Path) -> bool:
    """A stream, or the job summary of GitHub Actions, which may hold others' text already."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    is_descriptor = str(path) in ("/dev/stdout", "/dev/stderr") or path.is_relative_to("/dev/fd")
    is_summary = bool(summary and _real(Path(summary)) == _real(path))
    return is_descriptor or is_summary or (path.exists() and not path.is_file())


@contextmanager
def _drafting(target: Path) -> Iterator[IO[bytes]]:
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    target.parent.mkdir(parents=True, exist_ok=True)
    old = target.stat() if target.exists() else None
    try:
        # The draft of a private file is private from its first byte on.
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            _copy_access(old, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, draft: Path) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, old.st_uid):  # Only root can give a file away, but others may be able to set its group.
            with suppress(OSError):
                os.chown(draft, owner, old.st_gid)
    with suppress(OSError):  # Some file systems have no modes.
        draft.chmod(stat.S_IMODE(old.st_mode))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other titofuzz processes waiting while this one reads the file and writes it back."""
    from filelock import FileLock, Timeout

    folder = _real(path).parent / STATE_FOLDER
    prepare_state_folder(folder)
    try:
        with FileLock(folder / f"{_real(path).name}.lock", timeout=_LOCK_SECONDS):
            yield
    except Timeout:
        raise UsageError(f"cannot write {path}: another process has held its lock for {_LOCK_SECONDS} s") from None


def check_writable(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Finds out before a long run, and leaves nothing behind, whether its outputs can go where they should."""
    taken = {_real(path) for path in inputs if path}
    for path in filter(None, outputs):
        try:
            if path.is_dir():
                raise UsageError(f"cannot write {path}: it is a folder")
            if path.exists() and not path.is_file():
                continue
            if _real(path) in taken:
                raise UsageError(f"cannot write {path}: this command uses that file for something else")
            taken.add(_real(path))
            tempfile.TemporaryFile(dir=next(it for it in _real(path).parents if it.exists())).close()
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _real(path: Path) -> Path:
    """Before Python 3.13, `Path.resolve` raises RuntimeError on a loop of links."""
    return Path(os.path.realpath(path))


def prepare_state_folder(folder: Path = STATE_FOLDER) -> None:
    """It keeps itself out of version control, as pytest's cache does."""
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", "*\n")
