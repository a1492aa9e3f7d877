"""Spares the tokenizer the words that it has given back unchanged before. Tokenizing is most of a row's cost."""

from itertools import filterfalse

from titofuzz.data.rendering import Rendered
from titofuzz.models.model import Model

_MAX_WORDS = 500_000
_LONGEST_WORD = 40
_ACROSS_WORDS = "a do not a , a ' a n't a"
"""Cleaning up spaces is the one step of decoding that looks beyond a word."""


class KnownWords:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._words: set[str] = set()
        self._is_exact = model.decode_as_configured(model.encode(_ACROSS_WORDS)).strip() == _ACROSS_WORDS

    def abridge(self, rendered: Rendered) -> Rendered:
        """The render without its known words. It survives encoding and decoding exactly if the render does."""
        words = rendered.text.split(" ")
        if len(words) < 3 or not self._is_exact:
            return rendered
        new = list(filterfalse(self._words.__contains__, words[1:-1]))
        self._learn(new)
        text = " ".join([words[0], *filterfalse(self._words.__contains__, new), words[-1]])
        return Rendered(rendered.case, rendered.prompt, text, None, self._model.encode)

    def _learn(self, new: list[str]) -> None:
        model = self._model
        short = (word for word in new if len(word) <= _LONGEST_WORD and not model.spells_control_token(word))
        if words := list(dict.fromkeys(short)):
            text = " ".join(["a", *words, "a"])
            if model.decode_as_configured(model.encode(text)).lstrip(" ") == text:
                if len(self._words) > _MAX_WORDS:
                    self._words.clear()
                self._words.update(words)
