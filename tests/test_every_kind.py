"""A kind of fault that no test provokes may be a check that cannot fail."""

import re
from pathlib import Path

from titofuzz.properties import select_properties

BUILT_IN = [it for it in select_properties() if it.check.__module__.startswith("titofuzz.")]


def test_every_kind_of_fault_is_expected_by_some_test():
    tests = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.rglob("test_*.py"))
    named = set(re.findall(r"(?<=[\"/])[a-z-]+(?=[\"/])", tests))
    assert [f"{it.name}/{fault.kind}" for it in BUILT_IN for fault in it.faults if fault.kind not in named] == []


def test_every_property_says_what_it_means_and_how_it_breaks():
    for property in BUILT_IN:
        assert property.definition
        assert len({fault.kind for fault in property.faults}) == len(property.faults) > 0
