"""Shrinks a logged episode, and takes its words out, until only the fault and the template's own tokens are left."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import groupby, zip_longest

from titofuzz.audit.logs.episodes import Episode, Sample
from titofuzz.audit.logs.examiner import LogExaminer
from titofuzz.audit.logs.faults import LogFault, Sighting
from titofuzz.audit.logs.replies import trained_runs
from titofuzz.data.sequences import shared_length

type Cell = tuple[int, int] | None
type Column = tuple[Cell, ...]
"""A token with its mask in each of the steps. Steps are edited together, so that what they share stays shared."""
type Edits = Iterator[tuple[int, int, list[Column]]]
"""A range of columns, and what to put in its place."""

_MAX_ALIGNED = 4_000


def reduce_episode(examiner: LogExaminer, episode: Episode, fault: LogFault, pulse: Callable[[], None]) -> Episode:
    """The result has the fault, and none that the episode lacked."""
    sightings = list(examiner.examine(episode))
    allowed = {sighting.fault for sighting in sightings}
    wanted = next(_gist(it, examiner) for it in sightings if it.fault is fault)

    def still_fails(candidate: Episode) -> bool:
        pulse()
        found = list(examiner.examine(candidate))
        return all(it.fault in allowed for it in found) and any(_gist(it, examiner) == wanted for it in found)

    pairs = (episode[at : at + size] for size in (1, 2) for at in range(len(episode)))
    episode = next((steps for steps in pairs if still_fails(steps)), episode)
    columns = _aligned(episode)
    improved = True
    while improved:
        improved = False
        for edits in (_without_rounds, _neutral_texts, _shorter_texts, _neutral_tokens):
            position = 0
            while candidates := list(edits(columns, examiner))[position:]:
                for start, end, replacement in candidates:
                    edited = [*columns[:start], *replacement, *columns[end:]]
                    if edited != columns and still_fails(_episode(edited, episode)):
                        columns, improved = edited, True
                        break
                    position += 1
    return _episode(columns, episode)


def _gist(sighting: Sighting, examiner: LogExaminer) -> tuple[LogFault, list[int]]:
    """The fault with the structure at its place, so that one wrong bridge does not shrink into another."""
    at_fault = sighting.sides[0].ids[sighting.mark : sighting.mark + 1] if sighting.sides else []
    return sighting.fault, [id for id in at_fault if examiner.model.is_filler(id)]


def leftover_texts(examiner: LogExaminer, episode: Episode) -> list[str]:
    """What a reduced episode still has of its own words."""
    columns = [(sample.ids, _aligned([sample])) for sample in episode]
    texts = (examiner.model.decode(ids[start:end]) for ids, own in columns for start, end in _texts(own, examiner))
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
        Sample([id for id, _ in row], [bit for _, bit in row], it.finish) for row, it in zip(rows, like, strict=True)
    ]


def _without_rounds(columns: list[Column], examiner: LogExaminer) -> Edits:
    """From the start of one reply to the start of another, or from the end of one to the very end."""
    runs = trained_runs([int(any(cell and cell[1] for cell in column)) for column in columns])
    ids = [_id(column) for column in columns]
    turn_ends = [at + 1 for at, id in enumerate(ids) if id in examiner.grammar.turn_ends]
    for cuts in ([start for start, _ in runs], [*(end for _, end in runs), len(columns)], turn_ends):
        size = len(cuts) - 1
        while size > 0:
            yield from ((cuts[at], cuts[at + size], []) for at in range(0, len(cuts) - size, size))
            size //= 2


def _texts(columns: list[Column], examiner: LogExaminer) -> Iterator[tuple[int, int]]:
    """The stretches that are not control tokens, nor what the template writes next to one."""
    ids, pairs = [_id(column) for column in columns], examiner.grammar.pairs
    framing = [id in examiner.model.added_tokens for id in ids]
    for at in range(1, len(ids)):
        framing[at] |= framing[at - 1] and (ids[at - 1], ids[at]) in pairs
    for at in range(len(ids) - 2, -1, -1):
        framing[at] |= framing[at + 1] and (ids[at], ids[at + 1]) in pairs
    start = 0
    for is_framing, group in groupby(framing):
        end = start + len(list(group))
        yield from () if is_framing else [(start, end)]
        start = end


def _neutral_texts(columns: list[Column], examiner: LogExaminer) -> Edits:
    for start, end in _texts(columns, examiner):
        yield start, end, [_neutral(columns[start], examiner)]


def _shorter_texts(columns: list[Column], examiner: LogExaminer) -> Edits:
    for start, end in _texts(columns, examiner):
        size = (end - start) // 2
        while size:
            yield from ((at, min(end, at + size), []) for at in range(start, end, size))
            size //= 2


def _neutral_tokens(columns: list[Column], examiner: LogExaminer) -> Edits:
    for start, end in _texts(columns, examiner):
        yield from ((at, at + 1, [_neutral(columns[at], examiner)]) for at in range(start, end))


def _neutral(column: Column, examiner: LogExaminer) -> Column:
    letter = examiner.model.encode("a")[-1]
    return tuple(cell and (letter, cell[1]) for cell in column)


def _id(column: Column) -> int:
    return next(cell[0] for cell in column if cell)
