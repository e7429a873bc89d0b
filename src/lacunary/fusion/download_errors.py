"""The cause of a failed model download, which the libraries wrap in generic errors."""

import errno
from collections.abc import Iterator

from huggingface_hub import constants, errors
from huggingface_hub.utils import httpx

_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


def describe_download_error(error: BaseException) -> str | None:
    """Return the cause and its remedy, or None if no exception in the chain of `error` is a download failure."""
    return next(filter(None, map(_describe_exception, _iterate_causes(error))), None)


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _describe_exception(error: BaseException) -> str | None:
    match error:
        case errors.OfflineModeIsEnabled() | errors.LocalEntryNotFoundError() if constants.HF_HUB_OFFLINE:
            return "It is not in the cache, and offline mode is on. Unset HF_HUB_OFFLINE, or name a local directory."
        case errors.GatedRepoError():
            return "The model is gated. Request access on its Hugging Face page, then run `hf auth login`."
        case errors.RepositoryNotFoundError():
            return "There is no such model or directory. Check the name; for a private model, run `hf auth login`."
        case errors.RevisionNotFoundError():
            return "The pinned revision no longer exists on the hub. Restore it to the cache, or fit again."
        case errors.RemoteEntryNotFoundError():
            filename = error.response.url.path.rpartition("/")[2]
            return f"The repository has no {filename}. Name a Transformers model with safetensors weights."
        case errors.HfHubHTTPError():
            status = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
            remedy = "Check HF_TOKEN and any proxy." if error.response.status_code in (401, 403) else "Retry later."
            return f"{constants.ENDPOINT} returned {status}. {remedy}"
        case httpx.TimeoutException():
            return (
                f"The request to {constants.ENDPOINT} timed out. "
                "Retry, or increase HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT (in seconds)."
            )
        case httpx.RequestError():
            return (
                f"The connection to {constants.ENDPOINT} failed ({type(error).__name__}: {error}). "
                "Check the network, proxy and certificates, or name a local directory."
            )
        case errors.XetDownloadError():
            return f"The transfer failed ({error}). Check the network and the free disk space, and retry."
        case OverflowError():
            return f"A timeout is out of range ({error}). Decrease HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT."
        case OSError() if error.errno in _DISK_ERRNOS:
            return (
                f"{error.filename or constants.HF_HUB_CACHE}: {error.strerror}. "
                "Check its permissions and the free disk space, or set HF_HOME to another directory."
            )
    return None
