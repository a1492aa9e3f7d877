"""Fetches a model's small files from the Hugging Face hub. Never code, and weights only on request."""

import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from titofuzz.errors import LoadError, UnreachableError

TOKENIZER_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "chat_template.*",
    "additional_chat_templates/*.jinja",
)
_TIMEOUT_SECONDS = 10
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def download(repo: str, revision: str | None, files: Sequence[str] = TOKENIZER_FILES) -> Path:
    """The snapshot folder, whose name is the commit. Messages are our own, so no URL or credential gets into one."""
    try:
        return _snapshot(repo, revision, {"allow_patterns": list(files), "ignore_patterns": ["*.py"]})
    except LoadError:
        raise
    except HFValidationError:
        raise LoadError("no such file or folder, and it is not a hub id") from None
    except GatedRepoError:
        raise UnreachableError(f"it is gated: accept its terms on the hub, then {_LOG_IN}") from None
    except RepositoryNotFoundError:
        raise UnreachableError(f"no such file, folder or hub model; if it is private, {_LOG_IN}") from None
    except RevisionNotFoundError:
        raise LoadError(f"the hub has no revision {revision!r} of it") from None
    except Exception as error:  # The HTTP client, and so the classes of its errors, differ between hub versions.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
            raise LoadError(f"cannot write to the hub cache: {error.strerror}") from None
        raise UnreachableError(_why(error)) from None


def _snapshot(repo: str, revision: str | None, patterns: dict[str, Any]) -> Path:
    """When the hub fails it, `snapshot_download` quietly serves whatever the cache has, however stale or incomplete."""
    if constants.HF_HUB_OFFLINE:
        return Path(snapshot_download(repo, revision=revision, **patterns))
    info = HfApi().model_info(repo, revision=revision, timeout=_TIMEOUT_SECONDS)
    folder = Path(snapshot_download(repo, revision=revision, **patterns))
    wanted = filter_repo_objects([file.rfilename for file in info.siblings or ()], **patterns)
    if folder.name != info.sha or not all((folder / name).exists() for name in wanted):
        raise UnreachableError("the hub broke off the download; try again later")
    return folder


def _why(error: Exception) -> str:
    if constants.HF_HUB_OFFLINE:
        return "no such file or folder, and the hub cache lacks it while HF_HUB_OFFLINE is set"
    cause: BaseException | None = error
    while cause and getattr(cause, "response", None) is None:
        cause = cause.__cause__
    response = getattr(cause, "response", None)
    if response is None:
        return f"the hub could not be reached ({type(error).__name__})"
    advice = {401: f"; {_LOG_IN}", 403: f"; if it is gated, {_LOG_IN}", 429: " (too many requests); try again later"}
    return f"the hub answered {response.status_code}{advice.get(response.status_code, '')}"
