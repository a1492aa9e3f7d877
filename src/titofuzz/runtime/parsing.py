"""A parser for a tokenizer that a training job is using."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any

from titofuzz.format.response_template import NoParser, derive
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.formats import format_for


def response_template(
    tokenizer: Any, *, chat_template: str | None = None, stop_ids: Iterable[int] | None = None
) -> dict[str, Any]:
    """The inverse of the chat template, to set as `tokenizer.response_template` for `tokenizer.parse_response`.

    It warns of each kind of reply that was tried and did not come back. Where none can be derived that reads the
    template's calls it raises `RemedyError`, rather than return one that would take them for text.
    """
    try:
        derived = derive(format_for(tokenizer, chat_template, stop_ids))
    except NoParser as error:
        raise RemedyError(f"no response_template can be derived: {error}") from None
    if derived.limits:
        warnings.warn(f"this response_template does not read back {'; '.join(derived.limits)}", stacklevel=2)
    return copy.deepcopy(derived.template)
