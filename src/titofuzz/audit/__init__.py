"""Users' own data: which rows hit a fault, how many, and why.

`files` reads rows, `dataset` and `logs` give each row its symptoms, and `run` gathers those by cause.
"""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """`titofuzz.audit` names both this package and the function in `api`, and importing sets it to the package."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        from titofuzz.audit.api import audit

        return audit(*arguments, **options)


sys.modules[__name__].__class__ = _Callable
