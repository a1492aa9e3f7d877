"""Checks one stored counterexample again. A finding is fixed only if its case was rendered and asserted on."""

from collections.abc import Callable, Sequence

from titofuzz.data.baseline import KnownFinding, Retest, Shown, without_keywords
from titofuzz.data.case import Case
from titofuzz.data.report import Result
from titofuzz.data.spec import Settings
from titofuzz.engine.search import Search
from titofuzz.format.dialect import Support
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial


def cases_of(entry: KnownFinding, model: Model) -> list[Case]:
    return [without_keywords(case, model.kwargs) for case in (entry.case, entry.twin) if case]


class Retester:
    """Each case is checked on its own: in a search, another case may stand for its cause."""

    def __init__(
        self,
        model: Model,
        properties: Sequence[Property],
        settings: Settings,
        listed: Sequence[KnownFinding],
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        """`listed` is all that the model was known to have."""
        self.model, self.settings, self.pulse = model, settings, pulse
        self._properties = {it.name: it for it in properties}
        self._listed = {(it.property, it.kind) for it in listed}

    def retest(self, entry: KnownFinding, after_upgrade: bool = False) -> Retest:
        result, doubt = self._check(entry, self._properties[entry.property])
        same = [it for it in result.findings if it.kind == entry.kind]
        if same:
            return Retest(standing=min(same, key=lambda it: it.id != entry.id))
        unlisted = (it for it in result.findings if (entry.property, it.kind) not in self._listed)
        return Retest(
            heir=self._heir(entry, result) if after_upgrade else None,
            instead=next((it for it in unlisted if it.severity != "note"), None),
            doubt=self._why_not_rendered(entry) or doubt,
        )

    def _check(self, entry: KnownFinding, property: Property) -> tuple[Result, str | None]:
        """The cell, and why it is no evidence of a fix."""
        search = Search(self.model, [property], self.settings, pulse=self.pulse)
        for case in cases_of(entry, self.model):
            search.check(case, thorough=True)
        (cell,), (result,) = search.cells, search.results()
        if result.status == "not-applicable":
            return result, f"{property.name} no longer applies: {result.reason}"
        if not (result.cases or cell.failure):
            return result, f"{property.name} finds nothing to assert on its case"
        return result, cell.ledger.unconfirmed if result.asserted else result.reason

    def _why_not_rendered(self, entry: KnownFinding) -> str | None:
        trial = Trial(self.model, cases_of(entry, self.model)[0])
        if failure := trial.whole.failure:
            return f"the template {'refuses' if failure.refused else 'crashes on'} its case: {failure.message}"
        if not trial.whole.text.strip():
            return "the template writes nothing for its case"
        if self.model.dialect.user is not Support.SUPPORTED:
            return "the template does not show what a user says"
        if trial.marked.rendered.ok:
            marked = [(slot.path[1], it) for slot, it in trial.marked.marks if slot.path[0] == "messages"]
            if hidden := {at for at, _ in marked} - {at for at, word in marked if word in trial.marked.places}:
                return (
                    f"the template shows nothing of the {trial.case.messages[min(hidden)]['role']} message in its case"
                )
        return None if trial.is_supported else "the template leaves out a feature that its case uses"

    def _heir(self, entry: KnownFinding, own: Result) -> Shown | None:
        """A kind that moved to another property, or else another kind that needs just this conversation.

        The stored case is minimal for its fault. So another fault that the case shows by the way shrinks further.
        """
        for property in self._properties.values():
            if property.name != entry.property and any(it.kind == entry.kind for it in property.faults):
                moved = [it for it in self._check(entry, property)[0].findings if it.kind == entry.kind]
                if moved and (property.name, entry.kind) not in self._listed:
                    return Shown(property.name, moved[0])
        outline = self._outline(entry.case)
        is_retired = all(it.kind != entry.kind for it in self._properties[entry.property].faults)
        # Every fault of a config shows on the barest conversation, so having that in common means nothing.
        if not is_retired and outline == (("user",), frozenset()):
            return None
        heirs = [it for it in own.findings if self._outline(it.case) == outline]
        heirs.sort(key=lambda it: ((entry.property, it.kind) in self._listed, it.blame.line != entry.line))
        return Shown(entry.property, heirs[0]) if heirs else None

    def _outline(self, case: Case) -> tuple[tuple[str, ...], frozenset[str]]:
        traits = Trial(self.model, without_keywords(case, self.model.kwargs)).traits
        return tuple(message["role"] for message in case.messages), traits
