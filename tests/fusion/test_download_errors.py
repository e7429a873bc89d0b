"""Failed downloads, through the real hub client with a mock transport and an empty cache."""

import errno
import hashlib
from copy import copy
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http, httpx

from lacunary import InputError
from lacunary.fusion.pretrained import Pretrained, pin_revision

MODEL_NAME = "example/encoder"
COMMIT = "a" * 40
FAILURES = {
    "no such model": httpx.Response(404, headers={"X-Error-Code": "RepoNotFound"}),
    "is gated": httpx.Response(403, headers={"X-Error-Code": "GatedRepo"}),
    "revision no longer exists": httpx.Response(404, headers={"X-Error-Code": "RevisionNotFound"}),
    "HTTP 403 Forbidden": httpx.Response(403),
    "HTTP 429 Too Many Requests": httpx.Response(429),
    "HTTP 503 Service Unavailable": httpx.Response(503),
    "timed out": httpx.ReadTimeout("read"),
    "Name or service not known": httpx.ConnectError("Name or service not known"),
    "CERTIFICATE_VERIFY_FAILED": httpx.ConnectError("CERTIFICATE_VERIFY_FAILED"),
    "ProxyError": httpx.ProxyError("407"),
    "Decrease HF_HUB_ETAG_TIMEOUT": OverflowError("timeout doesn't fit into C timeval"),
    "No space left on device": OSError(errno.ENOSPC, "No space left on device"),
}


@pytest.fixture
def failures(tiny_bert, tmp_path, monkeypatch):
    """Serve `tiny_bert` as MODEL_NAME. Return a dict from file name to the response or exception that replaces it."""
    failures = {}

    def handle_request(request):
        path = Path(tiny_bert, request.url.path.rpartition("/")[2])
        failure = failures.get(path.name, failures.get((request.method, path.name)))
        if isinstance(failure, Exception):
            raise copy(failure)
        if failure is not None:
            return httpx.Response(failure.status_code, headers=failure.headers)
        if not path.is_file():
            return httpx.Response(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        headers = {"ETag": hashlib.sha256(path.read_bytes()).hexdigest(), "X-Repo-Commit": COMMIT}
        return httpx.Response(200, headers=headers, content=path.read_bytes())

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hooks = {"request": [_http.hf_request_event_hook]}
    transport = httpx.MockTransport(handle_request)
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=transport, event_hooks=hooks))
    yield failures
    huggingface_hub.set_client_factory(_http.default_client_factory)


@pytest.mark.parametrize("filename", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("expected", FAILURES)
def test_failed_download_names_its_cause(failures, filename, expected):
    failures[filename] = FAILURES[expected]
    with pytest.raises(InputError, match=f"{MODEL_NAME}: cannot download.*{expected}"):
        pin_revision(MODEL_NAME).load_network()


@pytest.mark.parametrize("expected", FAILURES)
def test_failed_download_for_stored_model_names_its_cause(failures, expected):
    failures["config.json"] = FAILURES[expected]
    with pytest.raises(InputError, match=expected):
        Pretrained(MODEL_NAME, COMMIT).load("AutoConfig")


def test_interrupted_transfer_is_named(failures):
    failures["GET", "model.safetensors"] = httpx.RemoteProtocolError("peer closed connection")
    with pytest.raises(InputError, match="peer closed connection"):
        pin_revision(MODEL_NAME).load_network()


@pytest.mark.parametrize("filename", ["config.json", "model.safetensors"])
def test_absent_file_is_named(failures, filename):
    failures[filename] = httpx.Response(404, headers={"X-Error-Code": "EntryNotFound"})
    with pytest.raises(InputError, match=filename):
        pin_revision(MODEL_NAME).load_network()


def test_offline_mode_is_named_unless_model_is_cached(failures, monkeypatch):
    encoder = pin_revision(MODEL_NAME)
    encoder.load_network()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert pin_revision(MODEL_NAME).load_network().config.hidden_size == 24
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        pin_revision("example/uncached")
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        Pretrained("example/uncached", COMMIT).load("AutoConfig")
