"""Finds embedding rows that were never trained. It reads nothing else of a checkpoint, and needs no torch."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from titofuzz.errors import LoadError, first_line
from titofuzz.models.files import refuse_lfs_pointer
from titofuzz.models.hub import download
from titofuzz.models.model import Model

try:
    import ml_dtypes  # noqa: F401  # Importing it teaches numpy bfloat16.
    import numpy as np
    from safetensors import SafetensorError, safe_open
except ImportError as missing:
    raise LoadError(f"--weights needs titofuzz's extra `weights`: {missing}") from None

NEAR_ZERO, NEAR_MEAN = 0.001, 0.05
"""As shares of a usual row's distance from the mean. Rare tokens that were trained lie ten times further out."""

_INDEX, _WHOLE = "model.safetensors.index.json", "model.safetensors"
_INPUT = re.compile(
    r"(^|\.)(embed_tokens|wte|word_embeddings|tok_embeddings|embeddings?|embed_in|embed|shared)\.weight$"
)
_OUTPUT = re.compile(r"((^|\.)(lm_head|embed_out|output_layer)|^(model\.)?(output|head))\.weight$")
_NOT_TEXT = re.compile(r"vision|visual|audio|image|speech|mtp|layers\.\d")
_CHUNK_VALUES = 8_000_000


class Matrix(NamedTuple):
    path: Path
    name: str
    rows: int
    width: int

    def read(self, start: int, end: int) -> Any:
        # Opened anew each time, so that the pages already read do not count against the worker's memory.
        with safe_open(self.path, "np") as file:
            return file.get_slice(self.name)[start : min(end, self.rows)].astype(np.float32)

    def chunks(self) -> Iterator[Any]:
        step = max(1, _CHUNK_VALUES // self.width)
        return (self.read(start, start + step) for start in range(0, self.rows, step))


class Untrained(NamedTuple):
    id: int
    sign: Literal["missing", "zero", "mean", "copy"]
    matrix: Matrix
    is_tied: bool
    """The one matrix serves for input and for output."""
    like: int | None = None
    """For a copy, the other row."""


def untrained_rows(model: Model, ids: Sequence[int]) -> list[Untrained]:
    try:
        matrices = list(_matrices(model))
        return [found for matrix in matrices for found in _inspect(matrix, ids, is_tied=len(matrices) == 1)]
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise LoadError(f"--weights: the checkpoint is damaged or incomplete: {first_line(error)}") from None


def _files(model: Model) -> list[Path]:
    """Of a sharded checkpoint, only the shards that hold embeddings."""
    folder, revision = model.origin.folder, model.origin.revision
    if folder is None:
        raise LoadError("--weights needs a model, and this is a bare template")

    def fetch(*names: str) -> Path:
        return download(model.spec, revision, names.__contains__) / (model.spec.subfolder or "") if revision else folder

    index = fetch(_INDEX) / _INDEX
    if not index.exists():
        return [whole] if (whole := fetch(_WHOLE) / _WHOLE).exists() else sorted(folder.glob("*.safetensors"))
    places = json.loads(index.read_bytes())["weight_map"]
    shards = sorted({Path(places[name]).name for name in _embedding_names(list(places))})
    return [fetch(*shards) / shard for shard in shards]


def _embedding_names(names: list[str]) -> list[str]:
    textual = sorted((name for name in names if not _NOT_TEXT.search(name)), key=len)
    return [found for kind in (_INPUT, _OUTPUT) if (found := next(filter(kind.search, textual), None))]


def _matrices(model: Model) -> Iterator[Matrix]:
    tensors: dict[str, tuple[Path, list[int], str]] = {}
    for path in _files(model):
        refuse_lfs_pointer(path)
        with safe_open(path, "np") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            tensors |= {name: (path, it.get_shape(), it.get_dtype()) for name, it in slices.items()}
    names = _embedding_names(list(tensors))
    if not names:
        raise LoadError("--weights found no token embeddings in safetensors files")
    for name in names:
        path, shape, dtype = tensors[name]
        if dtype not in ("BF16", "F16", "F32", "F64") or len(shape) != 2 or not all(shape):
            raise LoadError(f"--weights cannot read {name} ({dtype} {shape}); check the model before it was quantized")
        yield Matrix(path, name, *shape)


def _inspect(matrix: Matrix, ids: Sequence[int], is_tied: bool) -> Iterator[Untrained]:
    rows = {id: matrix.read(id, id + 1)[0] for id in ids if id < matrix.rows}
    holders: dict[bytes, list[int]] = {row.tobytes(): [] for row in rows.values()}
    total, squares, count, done = np.zeros(matrix.width), 0.0, 0, 0
    for chunk in matrix.chunks():
        total += chunk.sum(axis=0, dtype=np.float64)
        squares += float(np.square(chunk).sum(dtype=np.float64))
        count += int(chunk.any(axis=1).sum())
        for id, row in enumerate(chunk, done):
            holders.get(row.tobytes(), []).append(id)
        done += len(chunk)
    # A script that adds rows takes the mean with or without the zero rows that pad the matrix.
    means = total / max(1, count), total / matrix.rows
    spread = max(0.0, squares / max(1, count) - float(means[0] @ means[0])) ** 0.5
    for id in ids:
        if id not in rows:
            yield Untrained(id, "missing", matrix, is_tied)
        elif np.linalg.norm(rows[id]) <= NEAR_ZERO * spread:
            yield Untrained(id, "zero", matrix, is_tied)
        elif min(np.linalg.norm(rows[id] - mean) for mean in means) <= NEAR_MEAN * spread:
            yield Untrained(id, "mean", matrix, is_tied)
        elif others := [other for other in holders[rows[id].tobytes()] if other != id]:
            yield Untrained(id, "copy", matrix, is_tied, others[0])
