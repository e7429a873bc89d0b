import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from PIL import Image

from lacunary import InputError, fusion
from lacunary.fusion.extraction import batch, features
from lacunary.io.output import lock_directory

TIMEOUT_SECONDS = 60


def test_concurrent_run_does_not_drop_clips_of_first_run(tiny, tmp_path, monkeypatch):
    """The second run starts while the first is extracting. It must see the first run's output, and refuse."""
    for name in ("first", "second"):
        Image.new("RGB", (32, 32), "red").save(tmp_path / f"{name}.png")
    output_directory = tmp_path / "data" / "extracted"
    first_is_extracting, second_has_started = threading.Event(), threading.Event()
    extract_clip = features.extract_clip

    def extract_after_second_starts(extractor, clip):
        first_is_extracting.set()
        assert second_has_started.wait(TIMEOUT_SECONDS)
        return extract_clip(extractor, clip)

    def signal_and_lock(path):
        if first_is_extracting.is_set():
            second_has_started.set()
        return lock_directory(path)

    monkeypatch.setattr(features, "extract_clip", extract_after_second_starts)
    monkeypatch.setattr(batch, "lock_directory", signal_and_lock)
    with ThreadPoolExecutor(1) as pool:
        first_run = pool.submit(fusion.extract, tmp_path / "first.png", output_directory, **tiny)
        assert first_is_extracting.wait(TIMEOUT_SECONDS)
        with pytest.raises(InputError, match="would lose 1 clip, such as 'first'"):
            fusion.extract(tmp_path / "second.png", output_directory, **tiny)
        assert first_run.result()["status"].to_list() == ["success"]
    assert pl.read_parquet(output_directory / "image.parquet")["id"].to_list() == ["first"]
