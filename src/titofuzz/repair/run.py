"""Fixes models in worker processes, for the command line and for Python callers."""

import shutil
import tempfile
import warnings
from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from titofuzz.data.spec import ModelSpec, Settings
from titofuzz.engine.pool import Pool, default_jobs
from titofuzz.engine.run import drawn_afresh
from titofuzz.errors import TitofuzzError
from titofuzz.repair.config import CONFIG_REPAIRS
from titofuzz.repair.folders import template_file
from titofuzz.repair.job import FixModel
from titofuzz.repair.names import chosen_repairs
from titofuzz.repair.proof import TAGS
from titofuzz.reports.repair import Fixed
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.formats import format_for


def fix_models(
    specs: Sequence[ModelSpec], repairs: Collection[str], settings: Settings, only_templates: bool = False
) -> Generator[tuple[int, Fixed | TitofuzzError, Path], None, None]:
    """As each model finishes: its number, the outcome, and the new folder, which lasts until the next is asked for."""
    cores = settings.jobs or default_jobs()
    jobs = min(cores, len(specs))
    settings = replace(settings, spare_core=cores >= 2 * jobs)
    with tempfile.TemporaryDirectory(prefix="titofuzz-fix-") as scratch, Pool(jobs) as pool:
        sketches = [drawn_afresh(replace(settings, seed=settings.seed + it)) for it in (0, 1)]
        tasks = [
            FixModel(it, repairs, settings, sketches, Path(scratch, str(n)), only_templates)
            for n, it in enumerate(specs)
        ]
        for number, _, outcome in pool.run(tasks):
            yield number, outcome, tasks[number].folder
            shutil.rmtree(tasks[number].folder, ignore_errors=True)


def training_template(
    tokenizer: Any, *, also: Iterable[str] = (), skip: Iterable[str] = (), chat_template: str | None = None
) -> str:
    """The template that `titofuzz fix` would write for this tokenizer, which is left as it is.

    `also` and `skip` name repairs, as the command's options do. `chat_template` is a template to repair in place of
    the tokenizer's, or the name of one of several. It takes a few seconds, so call it once and save the result.
    Raises `RemedyError` if generation tags cannot be placed, and warns of any error that is left.
    """
    repairs = chosen_repairs(also, skip) - CONFIG_REPAIRS.keys()
    chat = format_for(tokenizer, chat_template)
    tokenizer, stops = chat.tokenizer, list[str | int](chat.stop_ids)
    with tempfile.TemporaryDirectory(prefix="titofuzz-fix-") as folder:
        tokenizer.save_pretrained(folder)
        source = Path(folder, "to-repair.jinja")
        source.write_text(tokenizer.get_chat_template(chat_template), encoding="utf-8", newline="")
        spec = ModelSpec("the tokenizer", folder, template=str(source), stop_tokens=stops or None)
        with closing(fix_models([spec], repairs, Settings(), only_templates=True)) as outcomes:
            _, fixed, staged = next(outcomes)
            if isinstance(fixed, TitofuzzError):
                raise fixed
            text = (staged / template_file("default")).read_bytes().decode()
    if TAGS in repairs and not any(it.property == "mask" and it.asserted for it in fixed.results):
        raise RemedyError(f"no mask can be had: {next(it.reason for it in fixed.results if it.property == 'mask')}")
    if TAGS in fixed.not_repaired:
        raise RemedyError(f"{fixed.not_repaired[TAGS]}; titofuzz.assistant_mask needs no tags")
    if left := [it.id for result in fixed.results for it in result.findings if it.severity == "error"]:
        warnings.warn(f"the repaired template still has {', '.join(left)}; see `titofuzz fix`", stacklevel=2)
    return text
