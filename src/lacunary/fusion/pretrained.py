"""Pretrained models, pinned to a revision so that a saved model loads the same weights."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lacunary.errors import InputError
from lacunary.runtime.extras import require_extras
from lacunary.storage.model_directory import hash_file

TEXT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
_UNUSED_WEIGHTS = re.compile(r"pooler\.|^decoder\.|masked_spec_embed|mask_token|num_batches_tracked")


PRETRAINED_KEYS = ("name", "revision")
"""The stored key of each field of `Pretrained`, in order. Models and extracted data sets hold them."""


@dataclass(frozen=True)
class Pretrained:
    """A Hugging Face name with its commit, or a directory with the hash of its weights."""

    name: str
    revision: str

    def __str__(self) -> str:
        return f"{self.name}@{self.revision[:12]}"

    def load(self, loader: str, method: str = "from_pretrained", **options: Any) -> Any:
        """Call a loading `method` of the transformers class named `loader`."""
        if not Path(self.name).is_dir():
            return _load(loader, method, self.name, revision=self.revision, **options)
        if pin_revision(self.name) != self:
            raise InputError(
                f"{self.name}: the weights in this directory are not those that the model was "
                "fitted with. Restore them, or fit again."
            )
        return _load(loader, method, self.name, **options)

    def load_network(self, loader: str = "AutoModel", **options: Any) -> Any:
        """Return the network in evaluation mode. Only safetensors are read, since they run no code."""
        if not Path(self.name).is_dir():
            self._download_weights()
        network, loading_info = self.load(
            loader, use_safetensors=True, dtype="float32", output_loading_info=True, **options
        )
        if missing_keys := sorted(key for key in loading_info["missing_keys"] if not _UNUSED_WEIGHTS.search(key)):
            raise InputError(
                f"{self.name} has no weights for {missing_keys[0]}, which would be left random. "
                "Name a model that was trained for this use; a speech model needs its CTC head."
            )
        return network.eval()

    def _download_weights(self) -> None:
        """Transformers would report any failed download of unsharded weights as a file that the model lacks."""
        require_extras("neural")
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        with _translate_load_errors(self.name), suppress(errors.RemoteEntryNotFoundError):
            shard_index = try_to_load_from_cache(self.name, "model.safetensors.index.json", revision=self.revision)
            if not isinstance(shard_index, str):
                hf_hub_download(self.name, "model.safetensors", revision=self.revision)

    @contextmanager
    def report_unsupported(self, purpose: str, example: str) -> Iterator[None]:
        """Convert library errors inside this block to an InputError: the model does not support `purpose`."""
        try:
            yield
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.name} does not work as {purpose} ({reason}). Use one such as {example}."
            ) from error


def pin_revision(name: str) -> Pretrained:
    """Resolve a name or directory to its current revision."""
    require_extras("neural")
    directory = Path(name)
    if not directory.is_dir():
        from huggingface_hub import hf_hub_download

        # The hub's cache keeps each file in a directory named after its commit.
        with _translate_load_errors(name):
            return Pretrained(name, Path(hf_hub_download(name, "config.json")).parent.name)
    digest = hashlib.sha256()
    for weights in sorted(directory.glob("*.safetensors")):
        digest.update(hash_file(weights).encode())
    return Pretrained(str(directory.resolve()), digest.hexdigest())


def _load(loader: str, method: str, name: str, **options: Any) -> Any:
    require_extras("neural")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with _translate_load_errors(name):
        return getattr(getattr(transformers, loader), method)(name, trust_remote_code=False, **options)


@contextmanager
def _translate_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        from lacunary.fusion.download_errors import describe_download_error

        if not Path(name).is_dir() and (cause := describe_download_error(error)):
            raise InputError(f"{name}: cannot download this pretrained model. {cause}") from error
        if not isinstance(error, OSError | ValueError):
            raise
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{name}: cannot load this pretrained model ({reason}) "
            "Pass a Hugging Face name or a directory that contains safetensors weights."
        ) from error
