import runpy
from pathlib import Path

inline = runpy.run_path(str(Path(__file__).parents[1] / "nightly/conftest.py"))["inline"]
