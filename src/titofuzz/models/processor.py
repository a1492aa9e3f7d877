"""A model's processor, loaded without torch."""

import inspect
import json
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from titofuzz.errors import first_line
from titofuzz.format.chat_format import per_model
from titofuzz.format.images import ImageError
from titofuzz.models.model import Model

PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")


def processor_of(model: Model) -> Any:
    """Raises `ImageError` with the reason, if the model has none that loads here."""
    processor = _slot(model)[0]
    if isinstance(processor, str):
        raise ImageError(processor)
    return processor


def attach_processor(model: Model, processor: Any) -> None:
    """For a model that was made from a processor, and not from files."""
    _slot(model)[0] = processor


def processor_template(model: Model) -> Any:
    """As a processor would find it. That needs no Pillow, and is None for a model of text alone."""
    from transformers import ProcessorMixin

    if not takes_images(model):
        return None
    return ProcessorMixin.get_processor_dict(str(model.origin.folder), local_files_only=True)[0].get("chat_template")


def takes_images(model: Model) -> bool:
    """Whether its files describe an image processor, which may still fail to load."""
    configs = [_config(model.origin.folder, name) for name in PROCESSOR_FILES]
    return any("image_processor" in key or key == "image_mean" for config in configs for key in config)


@per_model
def _slot(model: Model) -> list[Any]:
    """Holds the processor, or else the reason why there is none."""
    if model.origin.folder is None or not takes_images(model):
        return [f"the model has no image processor in {' or '.join(PROCESSOR_FILES)}"]
    if not find_spec("PIL"):
        return ["its processor needs Pillow: pip install 'titofuzz[images]'"]
    try:
        return [_load(model.origin.folder, model.tokenizer)]
    except Exception as error:
        return [f"its processor does not load: {type(error).__name__}: {first_line(error)}"]


def _load(folder: Path, tokenizer: Any) -> Any:
    """`AutoProcessor` would load the tokenizer again, and insist on a video processor, which needs torch."""
    from transformers import AutoImageProcessor

    base = _processor_class(folder)

    def check_argument(self: Any, name: str, argument: Any) -> Any:
        return None if argument is None else base.check_argument_for_proper_class(self, name, argument)

    lenient = type(base.__name__, (base,), {"check_argument_for_proper_class": check_argument})
    options = {"local_files_only": True, "trust_remote_code": False}
    settings, _ = base.get_processor_dict(str(folder), **options)
    accepted = inspect.signature(base.__init__).parameters
    parts = dict.fromkeys(base.get_attributes()) | {
        "image_processor": AutoImageProcessor.from_pretrained(str(folder), **options),
        "tokenizer": tokenizer,
    }
    return lenient(**{name: it for name, it in settings.items() if name in accepted or name == "chat_template"} | parts)


def _processor_class(folder: Path) -> Any:
    import transformers
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    configs = [_config(folder, name) for name in (*PROCESSOR_FILES, "tokenizer_config.json", "config.json")]
    names = [*(it.get("processor_class") for it in configs), PROCESSOR_MAPPING_NAMES.get(configs[-1].get("model_type"))]
    name = next(filter(None, names), None)
    found = getattr(transformers, str(name), None)
    if not (inspect.isclass(found) and issubclass(found, transformers.ProcessorMixin)):
        raise ValueError(f"transformers has no processor named {name}, and a repository's own code is never run")
    return found


def _config(folder: Path | None, name: str) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if folder and isinstance(content := json.loads((folder / name).read_bytes()), dict):
            return content
    return {}
