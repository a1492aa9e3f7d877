"""Writing output files."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from titofuzz.errors import UsageError

STATE_FOLDER = Path(".titofuzz")
LAST_RUN = STATE_FOLDER / "last-run.json"


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Whatever goes wrong, the file is either the old one or the whole new one."""
    # A device such as /dev/stdout cannot be replaced, and a link should go on pointing where it did.
    in_place = path.exists() and not path.is_file()
    target = path if in_place else _real(path)
    draft = target if in_place else target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            if not in_place:
                os.fsync(file.fileno())
        if not in_place:
            draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not in_place and draft.exists():
            draft.unlink()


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


def prepare_state_folder() -> None:
    """It keeps itself out of version control, as pytest's cache does."""
    if not (STATE_FOLDER / ".gitignore").exists():
        write_atomically(STATE_FOLDER / ".gitignore", "*\n")
