"""Fetches a model's small files from the Hugging Face hub. Never code, and weights only on request."""

import errno
import glob
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from huggingface_hub import constants, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    http_backoff,
    validate_repo_id,
)

from titofuzz.data.spec import ModelSpec
from titofuzz.errors import LoadError, UnreachableError, WithheldError

GENERATION_CONFIG = "generation_config.json"
# Spelled out, because repositories also hold weights under names such as tokenizer.safetensors and tokenizer/model.bin.
TOKENIZER_FILE = re.compile(
    r"""(config|generation_config|tokenizer_config|special_tokens_map|added_tokens|tekken)\.json
    | (video_)?(pre)?processor_config\.json
    | tokenizer(\.[\d.]+)?\.json | vocab\.(json|txt) | merges\.txt
    | (tokenizer|spiece|tiktoken|spm|sentencepiece(\.bpe)?)\.model(\.v\w+)?
    | chat_template\.(jinja|json) | additional_chat_templates/[^/]+\.jinja""",
    re.VERBOSE,
)
_TIMEOUT_SECONDS = 10
_BUSY = (408, 429, 500, 502, 503, 504)
_PAUSES = (1, 2, 4, 8, 8)
"""Seconds before a download that broke off is resumed."""
_NO_CONNECTION = ("ConnectError", "ConnectTimeout", "ProxyError")
"""By name, since the HTTP client, and so the classes of its errors, differ between versions of huggingface_hub."""
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def download(
    spec: ModelSpec, revision: str | None = None, wanted: Callable[[str], object] = TOKENIZER_FILE.fullmatch
) -> Path:
    """The snapshot folder, whose name is the commit. `wanted` picks files by their path within the model's subfolder.

    Messages are our own, so that no URL or credential gets into one.
    """
    revision = revision or spec.revision
    try:
        validate_repo_id(spec.source)
        if constants.HF_HUB_OFFLINE:
            return Path(snapshot_download(spec.source, revision=revision, allow_patterns=[]))
        return _snapshot(spec, revision, wanted)
    except LoadError:
        raise
    except Exception as error:
        raise _explained(error, revision) from None


def is_known_to_lack(spec: ModelSpec, commit: str, name: str) -> bool:
    """For a file that is not in the snapshot: whether the hub lacks it too, or it was merely never downloaded."""
    return (
        not constants.HF_HUB_OFFLINE
        or try_to_load_from_cache(spec.source, _within(spec, name), None, commit) is not None
    )


def _snapshot(spec: ModelSpec, revision: str | None, wanted: Callable[[str], object]) -> Path:
    """When the hub fails it, `snapshot_download` quietly serves whatever the cache has, however stale or incomplete."""
    for pause in (*_PAUSES, None):
        commit, listed = _listing(spec.source, revision)
        inside = {name.removeprefix(_within(spec, "")): name for name in listed if name.startswith(_within(spec, ""))}
        names = [name for short, name in inside.items() if wanted(short)]
        try:
            patterns = list(map(glob.escape, names))
            folder = Path(snapshot_download(spec.source, revision=revision, allow_patterns=patterns))
        except Exception as error:
            if pause is None or _status_of(error) not in _BUSY:
                raise
        else:
            if folder.name == commit and all((folder / name).exists() for name in names):
                if GENERATION_CONFIG not in inside:
                    _note_absence(spec, commit, GENERATION_CONFIG)
                return folder
        time.sleep(pause or 0)
    raise UnreachableError("the hub broke off the download; try again later")


def _listing(repo: str, revision: str | None) -> tuple[str, list[str]]:
    """The commit and its files. `model_info` would give up at the first 429 or 503."""
    response = http_backoff(
        "GET",
        f"{constants.ENDPOINT}/api/models/{repo}" + (f"/revision/{quote(revision, safe='')}" if revision else ""),
        headers=build_hf_headers(),
        timeout=_TIMEOUT_SECONDS,
        retry_on_exceptions=(),
        retry_on_status_codes=_BUSY,
    )
    hf_raise_for_status(response)
    info = response.json()
    return info["sha"], [file["rfilename"] for file in info.get("siblings", ())]


def _note_absence(spec: ModelSpec, commit: str, name: str) -> None:
    """The cache remembers a file that was asked for in vain, which is how a later run knows of it offline."""
    if try_to_load_from_cache(spec.source, _within(spec, name), None, commit) is None:
        with suppress(Exception):
            hf_hub_download(spec.source, _within(spec, name), revision=commit)


def _within(spec: ModelSpec, name: str) -> str:
    return f"{PurePosixPath(spec.subfolder)}/{name}" if spec.subfolder else name


def _explained(error: Exception, revision: str | None) -> LoadError:
    if isinstance(error, HFValidationError):
        return LoadError("no such file or folder, and it is not a hub id")
    if isinstance(error, GatedRepoError):
        return WithheldError(f"it is gated: accept its terms on the hub, then {_LOG_IN}")
    if isinstance(error, RepositoryNotFoundError):
        return WithheldError(f"no such file, folder or hub model; if it is private, {_LOG_IN}")
    if isinstance(error, RevisionNotFoundError):
        return LoadError(f"the hub has no revision {revision!r} of it")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
        return LoadError(f"cannot write to the hub cache: {error.strerror}")
    if constants.HF_HUB_OFFLINE:
        return WithheldError("no such file or folder, and the hub cache lacks it while HF_HUB_OFFLINE is set")
    match _status_of(error):
        case None:
            kind = WithheldError if type(error).__name__ in _NO_CONNECTION else UnreachableError
            return kind(f"the hub could not be reached ({type(error).__name__})")
        case 401 | 403 | 404 as status:
            return WithheldError(f"the hub answered {status}; if it is private or gated, {_LOG_IN}")
        case status:
            advice = "; try again later" if status in _BUSY else ""
            return UnreachableError(f"the hub answered {status}{advice}")


def _status_of(error: BaseException) -> int | None:
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((response.status_code for response in responses if response is not None), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
