"""Which keywords of a tool's schema a template loses."""

from titofuzz.data.case import Case, Path
from titofuzz.data.slots import slots_of
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.properties.injectivity.changes import value_changes
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit
from titofuzz.strategies.tools import LOOSE_SCHEMAS, PARAMETER_SCHEMAS, with_definitions

_STRUCTURE = ("$ref", "$defs", "anyOf", "oneOf", "allOf")
_NAMED_MEMBERS = ("properties", "$defs")
_PARAMETERS = ("tools", 0, "function", "parameters")


def is_structure(path: Path) -> bool:
    """Whether a value lies under a keyword that says what type a parameter is."""
    return any(keyword in _STRUCTURE for keyword in _keywords(path))


def _keywords(path: Path) -> list[str]:
    """The steps into a tool's parameters that are keywords, and not the names of members."""
    keywords: list[str] = []
    is_name = False
    for step in path[len(_PARAMETERS) :]:
        if isinstance(step, str) and not is_name:
            keywords.append(step)
        is_name = step in _NAMED_MEMBERS and not is_name
    return keywords[keywords[:1] == ["properties"] :]


def lost_keywords(model: Model, path: Path) -> str:
    """All that the template loses, of the same sort as the one at `path`. A nested one follows its holder."""
    lost = [it for it in _lost_paths(model) if is_structure(it) == is_structure(path)]
    names = {_name(it): None for it in (*lost, path)}
    return ", ".join(it for it in names if "." not in it or not {it.split(".")[0], it.split(".")[-1]} & names.keys())


def _name(path: Path) -> str:
    keywords = _keywords(path)
    cut = next((at + 1 for at, it in enumerate(keywords) if it in _STRUCTURE), len(keywords))
    return ".".join(keywords[:cut])


@per_model
def _lost_paths(model: Model) -> list[Path]:
    base, lost = fit(conversation("u", tools=True), model.dialect), []
    for schema in (*PARAMETER_SCHEMAS, *LOOSE_SCHEMAS) if base.tools else ():
        case: Case = base.put(
            _PARAMETERS, with_definitions(base.get(_PARAMETERS) | {"properties": {"x": {**schema, "description": "d"}}})
        )
        text = model.render(case, True).text
        for slot in slots_of(case) if text else ():
            is_detail = slot.role == "tools" and slot.field in ("type", "required", "detail")
            if is_detail and model.render(next(value_changes(case, slot)).twin, True).text == text:
                lost.append(slot.path)
    return lost
