"""A tokenizer with its chat template, ready to be checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.report import Coverage
from titofuzz.data.spec import ModelSpec
from titofuzz.format.chat_format import ChatFormat
from titofuzz.format.clues import merge
from titofuzz.format.vocabulary import Encoder
from titofuzz.models.renderer import Renderer
from titofuzz.models.stand_in import StandInEncoder, placeholder_tokens
from titofuzz.models.template import Template, compile_templates


@dataclass(frozen=True)
class Origin:
    """What is known from a model's files, beyond its tokenizer."""

    folder: Path | None = None
    revision: str | None = None
    stand_in: bool = False
    declared_stops: Sequence[int] = ()
    script: str = ""
    """Python that builds `tokenizer` without titofuzz."""
    stops_unknown: bool = False
    """The model may have a generation_config.json that the offline hub cache lacks."""


def read_tokenizer_file(folder: Path) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / "tokenizer.json"))


class Model(ChatFormat):
    def __init__(
        self,
        tokenizer: Any,
        spec: ModelSpec | None = None,
        origin: Origin | None = None,
        templates: dict[str, Template] | None = None,
    ) -> None:
        self.spec = spec or ModelSpec(name=tokenizer.name_or_path, source=tokenizer.name_or_path)
        self.origin = origin or Origin()
        self.stand_in = self.origin.stand_in
        self.templates = templates or compile_templates(tokenizer.chat_template)
        clues = merge([template.clues for template in self.templates.values()])
        kwargs = (placeholder_tokens(clues) if self.stand_in else {}) | self.spec.kwargs
        self.renderer = Renderer(tokenizer, self.templates, kwargs, self.encode)
        self.encode_as_file: Callable[[str], list[int]] = lambda text: self._file_encoder.encode(text)
        eos = [tokenizer.eos_token] if tokenizer.eos_token and not self.stand_in else []
        stops = self.spec.stop_tokens or [*self.origin.declared_stops, *eos]
        if self.origin.stops_unknown and not self.spec.stop_tokens:
            stops = []
        super().__init__(tokenizer, self.renderer.render, clues, kwargs=kwargs, declared_stops=stops)

    def _make_encoder(self) -> Encoder:
        return StandInEncoder(self._backend) if self.stand_in else super()._make_encoder()

    @cached_property
    def is_rebuilt(self) -> bool:
        """Whether transformers built a pipeline of its own in place of the one in tokenizer.json."""
        reads_file_as_is = type(self.tokenizer).__name__ in ("TokenizersBackend", "PreTrainedTokenizerFast")
        return bool(self.origin.folder and (self.origin.folder / "tokenizer.json").exists() and not reads_file_as_is)

    @cached_property
    def _file_encoder(self) -> Encoder:
        assert self.origin.folder
        return Encoder(read_tokenizer_file(self.origin.folder), self.dialect.markers)

    def apply(self, case: Case, **options: Any) -> Any:
        """The real `apply_chat_template`."""
        return self.tokenizer.apply_chat_template(
            case.messages, tools=case.tools, **self.kwargs | case.kwargs | options
        )

    def coverage(self) -> Coverage:
        templates = self.templates.values()
        missed = [branch for it in templates for branch in it.missed()]
        total = sum(len(template.branches) for template in templates)
        return Coverage(total - len(missed), total, sorted(missed, key=lambda branch: branch.line))
