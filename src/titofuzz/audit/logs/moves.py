"""Shrinks a logged episode, and takes its words out, until only the fault and the template's own tokens are left."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from functools import partial
from itertools import groupby, zip_longest

from titofuzz.audit.logs.examiner import edges_of, examine_episode, trained_runs
from titofuzz.audit.logs.formats import Episode
from titofuzz.audit.symptoms import DataFault, Sighting
from titofuzz.data.sequences import shared_length
from titofuzz.engine.shrinking.reducer import minimize
from titofuzz.models.model import Model

type Cell = tuple[int, int] | None
type Column = tuple[Cell, ...]
"""A token with its mask in each of the steps. Steps are edited together, so that what they share stays shared."""
type Edits = Iterator[tuple[int, int, list[Column]]]
"""A range of columns, and what to put in its place."""

_MAX_ALIGNED = 4_000


def reduce_episode(model: Model, episode: Episode, fault: DataFault, pulse: Callable[[], None]) -> Episode:
    """The result has the fault, and none that the episode lacked."""
    sightings = list(examine_episode(model, episode))
    allowed = {sighting.fault for sighting in sightings}
    wanted = next(_gist(it, model) for it in sightings if it.fault is fault)

    def still_fails(candidate: Episode) -> bool:
        pulse()
        found = list(examine_episode(model, candidate))
        return all(it.fault in allowed for it in found) and any(_gist(it, model) == wanted for it in found)

    pairs = (episode[at : at + size] for size in (1, 2) for at in range(len(episode)))
    steps = next((it for it in pairs if still_fails(it)), episode)
    moves = [partial(_edited, it, model) for it in (_without_rounds, _neutral_texts, _shorter_texts, _neutral_tokens)]
    return _episode(minimize(_aligned(steps), moves, lambda it: still_fails(_episode(it, steps)), tuple), steps)


def _edited(
    edits: Callable[[list[Column], Model], Edits], model: Model, columns: list[Column]
) -> Iterator[list[Column]]:
    return ([*columns[:start], *replacement, *columns[end:]] for start, end, replacement in edits(columns, model))


def _gist(sighting: Sighting, model: Model) -> tuple[DataFault, list[int]]:
    """The fault with the structure at its place, so that one wrong bridge does not shrink into another."""
    at_fault = sighting.sides[0].ids[sighting.mark :][:1] if sighting.sides else []
    return sighting.fault, [id for id in at_fault if model.is_filler(id)]


def leftover_texts(model: Model, episode: Episode) -> list[str]:
    """What a reduced episode still has of its own words."""
    columns = [(sample.ids, _aligned([sample])) for sample in episode]
    texts = (model.decode(ids[start:end]) for ids, own in columns for start, end in _texts(own, model))
    return [text for text in texts if text.strip(" \na")]


def _aligned(episode: Episode) -> list[Column]:
    rows = [list(zip(sample.ids, sample.mask, strict=True)) for sample in episode]
    if len(episode) != 2:
        return list(zip_longest(*rows))
    at = shared_length(episode[0].ids, episode[1].ids)
    tails = [sample.ids[at : at + _MAX_ALIGNED] for sample in episode]
    columns: list[Column] = list(zip(rows[0][:at], rows[1][:at], strict=True))
    for _, left, left_end, right, right_end in SequenceMatcher(None, tails[0], tails[1], autojunk=False).get_opcodes():
        columns += zip_longest(rows[0][at + left : at + left_end], rows[1][at + right : at + right_end])
    return [*columns, *zip_longest(*(row[at + _MAX_ALIGNED :] for row in rows))]


def _episode(columns: list[Column], like: Episode) -> Episode:
    rows = ([cell for column in columns if (cell := column[step])] for step in range(len(like)))
    return [
        it._replace(ids=[id for id, _ in row], mask=[bit for _, bit in row]) for row, it in zip(rows, like, strict=True)
    ]


def _without_rounds(columns: list[Column], model: Model) -> Edits:
    """From the start of one reply to the start of another, or from the end of one to the very end."""
    runs = trained_runs([int(any(cell and cell[1] for cell in column)) for column in columns])
    ids = [_id(column) for column in columns]
    turn_ends = [at + 1 for at, id in enumerate(ids) if id in edges_of(model).turn_ends]
    for cuts in ([start for start, _ in runs], [*(end for _, end in runs), len(columns)], turn_ends):
        size = len(cuts) - 1
        while size > 0:
            yield from ((cuts[at], cuts[at + size], []) for at in range(0, len(cuts) - size, size))
            size //= 2


def _texts(columns: list[Column], model: Model) -> Iterator[tuple[int, int]]:
    """The stretches that are not control tokens, nor what the template writes next to one."""
    ids, pairs = [_id(column) for column in columns], edges_of(model).pairs
    framing = [id in model.added_tokens for id in ids]
    for at in range(1, len(ids)):
        framing[at] |= framing[at - 1] and (ids[at - 1], ids[at]) in pairs
    for at in range(len(ids) - 2, -1, -1):
        framing[at] |= framing[at + 1] and (ids[at], ids[at + 1]) in pairs
    start = 0
    for is_framing, group in groupby(framing):
        end = start + len(list(group))
        yield from () if is_framing else [(start, end)]
        start = end


def _neutral_texts(columns: list[Column], model: Model) -> Edits:
    for start, end in _texts(columns, model):
        yield start, end, [_neutral(columns[start], model)]


def _shorter_texts(columns: list[Column], model: Model) -> Edits:
    for start, end in _texts(columns, model):
        size = (end - start) // 2
        while size:
            yield from ((at, min(end, at + size), []) for at in range(start, end, size))
            size //= 2


def _neutral_tokens(columns: list[Column], model: Model) -> Edits:
    for start, end in _texts(columns, model):
        yield from ((at, at + 1, [_neutral(columns[at], model)]) for at in range(start, end))


def _neutral(column: Column, model: Model) -> Column:
    letter = model.encode("a")[-1]
    return tuple(cell and (letter, cell[1]) for cell in column)


def _id(column: Column) -> int:
    return next(cell[0] for cell in column if cell)
