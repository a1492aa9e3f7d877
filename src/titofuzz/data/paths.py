"""Paths as they are written into reports, baselines and scripts, which leave the machine."""

import os
from pathlib import Path


def portable_path(path: str | Path) -> str:
    """Relative to the working folder, or else to `~`. It starts with `.` or `~`, so it never reads as a hub id."""
    path, here, home = Path(os.path.abspath(path)), Path.cwd(), Path(os.path.expanduser("~"))
    # Climbing out of another folder and down into the home folder would spell out the user's name.
    if path.is_relative_to(home) and not here.is_relative_to(home):
        return Path("~", path.relative_to(home)).as_posix()
    try:
        relative = Path(os.path.relpath(path, here))
    except ValueError:  # It is on another drive.
        relative = Path(path.name)
    return relative.as_posix() if relative.parts[:1] in ((), ("..",)) else f"./{relative.as_posix()}"
