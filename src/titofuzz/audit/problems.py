"""Findings about the rows themselves."""

from titofuzz.data.case import Case
from titofuzz.data.finding import USES, Blame, Finding

MISREAD, UNCHECKED = "role-names", "unchecked"

_PROBLEMS = {
    "unreadable": ("the row cannot be read", "Mend it or leave it out."),
    "invalid": ("the row is not a valid conversation", "Mend it or leave it out."),
    "over-limit": ("the row is over a limit of size or nesting", "Split it or leave it out."),
    "mask-length": ("a mask is not as long as its ids", "Append to the ids and to the mask together."),
    MISREAD: (
        "the template misreads role names that are not the standard ones",
        "Rename the roles before training. The rest of this audit reads them as renamed.",
    ),
    UNCHECKED: ("the row could not be checked", ""),
}


def problem_finding(kind: str, number: int, reason: str) -> Finding:
    summary, remedy = _PROBLEMS[kind]
    blame = Blame("template" if kind == UNCHECKED else "your-code")
    details = [f"row {number}: {reason}"]
    return Finding(
        f"rows/{kind}", kind, "error", "plain", summary, blame, Case([]), None, "", details, [], list(USES), remedy
    )
