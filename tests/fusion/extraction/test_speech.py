import shutil
import subprocess
from itertools import groupby, product

import numpy as np
import polars as pl
import pytest

from lacunary.fusion.extraction import ctc
from lacunary.fusion.extraction.decode import SAMPLE_RATE, Media
from lacunary.fusion.extraction.speech import MAX_MISMATCH, align_words
from lacunary.fusion.extraction.spelling import normalize_word

WORDS = ["Please,", "bring", "23", "APPLES", "home."]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Don\N{RIGHT SINGLE QUOTATION MARK}t!", "don't"),
        ("1,204", "one thousand two hundred four"),
        ("$3.50", "three point five zero dollars"),
        ("21st", "twenty first"),
        ("1984,", "nineteen eighty four"),
        ("007", "zero zero seven"),
        ("well-known", "well known"),
        ("40%", "forty percent"),
        ("--", ""),
    ],
)
def test_words_are_spelled_as_spoken(written, said):
    assert normalize_word(written) == said


@pytest.mark.parametrize("seed", range(6))
def test_forced_path_matches_brute_force(seed, monkeypatch):
    monkeypatch.setattr(ctc, "_CHECKPOINT_INTERVAL", 3)
    rng = np.random.default_rng(seed)
    heard = rng.normal(size=(7, 3))
    tokens = rng.integers(1, 3, size=3)
    fitting = [p for p in product(range(3), repeat=7) if [t for t, _ in groupby(p) if t] == tokens.tolist()]
    path = ctc.find_forced_path(heard, tokens, 0)
    assert tuple(np.where(path < 0, 0, tokens[path])) == max(fitting, key=lambda p: heard[range(7), p].sum())
    assert ctc.find_forced_path(heard[:2], tokens, 0) is None


@pytest.fixture(scope="module")
def assembled(tmp_path_factory):
    """Synthetic words laid end to end with pauses, and the second at which each begins."""
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    path = tmp_path_factory.mktemp("speech") / "word.wav"
    parts = []
    starts = []
    for word, pause in zip(WORDS, [0.3, 0.2, 0.12, 0.5, 0.15], strict=True):
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, word.lower()], check=True)
        samples = Media(path).read_audio().samples
        loud = np.flatnonzero(np.abs(samples) > 0.01)
        parts.append(np.zeros(round(pause * SAMPLE_RATE)))
        starts.append(sum(map(len, parts)) / SAMPLE_RATE)
        parts.append(samples[loud[0] : loud[-1]])
    return np.concatenate(parts).astype(np.float32), np.array(starts)


def test_word_starts_match_offsets_and_shift_with_silence(assembled, wav2vec2):
    samples, starts = assembled
    result, later = (align_words(np.pad(samples, (pad, 0)), WORDS, wav2vec2) for pad in (0, SAMPLE_RATE))
    assert result.words == WORDS and result.mismatch < MAX_MISMATCH and result.confidence.mean() > 0.5
    assert np.abs(result.start - starts).mean() < 0.03
    assert later.start - result.start == pytest.approx(1, abs=0.005)


def test_wrong_transcript_is_flagged(assembled, wav2vec2):
    assert align_words(assembled[0], ["the", "film", "was", "a", "dreadful", "bore"], wav2vec2).mismatch > MAX_MISMATCH


def test_without_a_transcript_speech_is_recognised(assembled, wav2vec2):
    assert (
        len(
            {"please", "bring", "twenty", "three", "apples", "home"}
            & set(align_words(assembled[0], None, wav2vec2).words)
        )
        >= 3
    )


def test_real_words_start_within_60_ms_of_the_corpus(shared, wav2vec2):
    truth = pl.read_csv(shared / "grid" / "word_times.csv")
    result = align_words(Media(shared / "grid" / "swwp2s.mpg").read_audio().samples, truth["word"], wav2vec2)
    assert np.abs(result.start - truth["start"].to_numpy()).mean() < 0.06
