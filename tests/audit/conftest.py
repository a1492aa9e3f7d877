from dataclasses import replace
from functools import cache

import pytest

import titofuzz
from titofuzz.models.sources import resolve


@pytest.fixture(scope="session")
def model_of():
    return cache(
        lambda source="builtin:chatml", template=None: titofuzz.load_model(
            replace(resolve(str(source)), template=template)
        )
    )


@pytest.fixture(scope="session")
def audit(model_of):
    """Audits rows in this process, and gives the findings. A row that is left unchecked fails the test."""

    def run(rows, *model, **options):
        report = titofuzz.audit(model_of(*model), rows, **options)
        assert report.audit.unchecked == []
        return [finding for _, finding in report.findings()]

    return run


@pytest.fixture(scope="session")
def hits(audit):
    """The rows of each kind of error and warning."""

    def run(*arguments, **options):
        rows = {}
        for finding in audit(*arguments, **options):
            if finding.severity != "note":
                rows[finding.kind, finding.severity] = sorted(
                    {*rows.get((finding.kind, finding.severity), ()), *finding.rows}
                )
        return rows

    return run
