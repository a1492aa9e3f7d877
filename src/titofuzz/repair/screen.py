"""Chooses, among edits of expressions, the fewest that mend a form of input and change nothing else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.rendering import Render
from titofuzz.repair import samples
from titofuzz.repair.layout import Line, inserted
from titofuzz.repair.source import Edit, Source, edited
from titofuzz.repair.steps import Ask, Step, Task, is_same, natural
from titofuzz.repair.switchboard import Option, Switchboard, fits
from titofuzz.repair.variants import Variant

type _Test = Callable[[Render, Case, bool], bool]


class Macro(NamedTuple):
    """It is added to the template if an edit calls it."""

    name: str
    lines: Sequence[Line]


class Screen:
    """Conversations that an edit should mend, and others that it must leave as they are."""

    def __init__(self, task: Task, cases: Iterable[Case], is_unsound: _Test, is_mended: _Test) -> None:
        self.task, self.is_unsound, self._is_mended = task, is_unsound, is_mended
        model = task.model
        usual = [*samples.chats(model)[:4], *samples.tool_loops(model)[::3]]
        asks = list(natural(samples.distinct([*cases, *usual])))
        self.broken = [ask for ask in asks if is_unsound(model.render, *ask)]
        self._sound = [*task.guarded, *(ask for ask in asks if ask not in self.broken)]

    def mended(self, render: Render) -> list[Ask]:
        return [ask for ask in self.broken if self._is_mended(render, *ask)]

    def changed(self, render: Render, among: Sequence[Ask] | None = None) -> Iterator[Ask]:
        asks = self._sound if among is None else among
        return (ask for ask in asks if not is_same(self.task.model.render(*ask), render(*ask)))

    def is_harmless(self, render: Render) -> bool:
        """Nor may a crash turn into a render that is silently wrong."""
        crashed = (ask for ask in self.broken if not self.task.model.render(*ask).ok)
        hidden = (ask for ask in crashed if render(*ask).ok and not self._is_mended(render, *ask))
        return not any(self.changed(render)) and not any(hidden)

    def choose(self, board: Switchboard, source: Source) -> list[Option]:
        """Switches on all that does no harm, then off again all that is not needed. Earlier options are preferred."""
        harmless, watched = self._harmless(board), list[Ask]()
        mended = self.mended(board.render(harmless))
        while True:
            chosen = harmless.copy()
            for option in reversed(harmless):
                render = board.render({*chosen} - {option})
                if all(self._is_mended(render, *ask) for ask in mended) and not any(self.changed(render, watched)):
                    chosen.remove(option)
            # One option may be harmless only beside another. That is rare, so sound renders are looked at last.
            if chosen == harmless or not (changed := list(self.changed(board.render(chosen)))):
                break
            watched += changed
        # Of two like reads in one tag, the examples may never have reached the second.
        needed = {(source.tag_around(it.stretch.start), it.code) for it in chosen}
        return [it for it in harmless if (source.tag_around(it.stretch.start), it.code) in needed]

    def _harmless(self, board: Switchboard) -> list[Option]:
        usable = board.options
        while True:
            chosen: list[Option] = []
            for option in usable:
                chosen += [option] * fits(option, chosen)
            if not chosen or not (changed := list(self.changed(board.render(chosen)))):
                return chosen
            alone = [it for it in chosen if any(self.changed(board.render([it]), changed))]
            jointly = (it for it in reversed(chosen) if not any(self.changed(board.render({*chosen} - {it}), changed)))
            guilty = alone or [next(jointly, chosen[-1])]
            usable = [it for it in usable if it not in guilty]

    def step(self, summary: str, source: Source, edits: Sequence[Edit]) -> Step | None:
        variant = Variant(self.task.model, edited(source.text, edits)) if edits else None
        if variant and self.mended(variant.render) and self.is_harmless(variant.render):
            return Step(summary, variant, self.is_unsound)
        return None

    def rewrite(
        self, summary: str, source: Source, options: Sequence[Option], macro: Macro | None = None
    ) -> Step | None:
        preamble = "".join(line.text for line in macro.lines) if macro else ""
        chosen = self.choose(Switchboard(self.task.model, source, options, preamble), source) if options else []
        edits = [it.edit for it in chosen]
        if macro and any(f"{macro.name}(" in it.text for it in edits):
            # The macro goes in second, since its edit may span one of the others.
            source = Source(edited(source.text, edits))
            edits = [inserted(source, macro.lines)]
        return self.step(summary, source, edits)
