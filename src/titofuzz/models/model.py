"""A tokenizer with its chat template, ready to be checked."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.report import Coverage
from titofuzz.data.spec import ModelSpec
from titofuzz.models.clues import merge
from titofuzz.models.encoder import Encoder
from titofuzz.models.markers import any_of
from titofuzz.models.probe import probe
from titofuzz.models.probe.prober import Prober
from titofuzz.models.probe.stops import infer_stops
from titofuzz.models.renderer import Rendered, Renderer
from titofuzz.models.stand_in import StandInEncoder, placeholder_tokens
from titofuzz.models.template import Template, compile_templates
from titofuzz.models.vocabulary import Vocabulary


@dataclass(frozen=True)
class Origin:
    """What is known from a model's files, beyond its tokenizer."""

    folder: Path | None = None
    revision: str | None = None
    stand_in: bool = False
    declared_stops: Sequence[int] = ()
    script: str = ""
    """Python that builds `tokenizer` without titofuzz."""


class Model(Vocabulary):
    def __init__(
        self,
        tokenizer: Any,
        spec: ModelSpec | None = None,
        origin: Origin | None = None,
        templates: dict[str, Template] | None = None,
    ) -> None:
        super().__init__(tokenizer)
        self.spec = spec or ModelSpec(name=tokenizer.name_or_path, source=tokenizer.name_or_path)
        self.origin = origin or Origin()
        self.stand_in = self.origin.stand_in
        self.templates = templates or compile_templates(tokenizer.chat_template)
        self.clues = merge([template.clues for template in self.templates.values()])
        self.kwargs = (placeholder_tokens(self.clues) if self.stand_in else {}) | self.spec.kwargs
        self.memo: dict[Any, Any] = {}
        """For what a property learns about this model once and uses on every case."""

        self.renderer = Renderer(tokenizer, self.templates, self.kwargs, self.encode)
        self.render: Callable[..., Rendered] = self.renderer.render
        prober = probe(Prober(self.renderer, self.clues), self.control_ids, self.kwargs)
        self.dialect = prober.dialect
        self.encoder = StandInEncoder(self._backend) if self.stand_in else Encoder(self._backend, self.dialect.markers)
        self.think_markup = any_of(self.dialect.think_markup)

        eos = tokenizer.eos_token
        in_use = [marker for marker in self.dialect.markers if marker in self.control_ids]
        self.terminator_ids = [self.id_of(token) for token in infer_stops(prober, in_use, eos)]
        """What the template ends replies with, whether or not generation stops there."""
        declared = self.spec.stop_tokens or [*self.origin.declared_stops, *([eos] if eos and not self.stand_in else [])]
        self.stops_inferred = not declared
        self.stop_ids = list(dict.fromkeys(map(self.id_of, declared))) or self.terminator_ids

    @cached_property
    def stop_text(self) -> re.Pattern[str]:
        return any_of(map(self.token_text, (*self.stop_ids, *self.terminator_ids)))

    @cached_property
    def file_encoder(self) -> Encoder | None:
        """Encodes as tokenizer.json says, if transformers built a pipeline of its own in its place."""
        from tokenizers import Tokenizer

        path = self.origin.folder and self.origin.folder / "tokenizer.json"
        reads_file_as_is = type(self.tokenizer).__name__ in ("TokenizersBackend", "PreTrainedTokenizerFast")
        if not path or not path.exists() or reads_file_as_is:
            return None
        return Encoder(Tokenizer.from_file(str(path)), self.dialect.markers)

    def apply(self, case: Case, **options: Any) -> Any:
        """The real `apply_chat_template`."""
        return self.tokenizer.apply_chat_template(
            case.messages, tools=case.tools, **self.kwargs | case.kwargs | options
        )

    def branches_reached(self) -> int:
        return sum(len(template.reached) for template in self.templates.values())

    def coverage(self) -> Coverage:
        templates = self.templates.values()
        missed = [branch for it in templates for branch in it.missed()]
        total = sum(len(template.branches) for template in templates)
        return Coverage(total - len(missed), total, sorted(missed, key=lambda branch: branch.line))
