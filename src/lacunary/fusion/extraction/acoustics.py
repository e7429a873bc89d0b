"""74 descriptors of prosody, voice quality and the spectrum, a hundred times a second, computed with SciPy."""

from itertools import pairwise

import numpy as np
import polars as pl
from scipy import fft, signal

from lacunary.fusion.extraction.decode import SAMPLE_RATE, Sound

HOP_SAMPLES = 160
WINDOW_SAMPLES = 640
FFT_SIZE = 1_024
LOWEST_PITCH = 60
HIGHEST_PITCH = 500
VOICING_THRESHOLD = 0.5
_BLOCK_FRAMES = 3_000
_EPSILON = 1e-10
_BIN_FREQUENCIES = fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
_TAPER = signal.get_window("hann", WINDOW_SAMPLES)
_BAND_EDGES = (0, 150, 300, 500, 750, 1_000, 1_500, 2_000, 3_000, 4_000, 6_000, 8_001)
_MEL_BANDS = 40
_CEPSTRA = 20

Columns = dict[str, np.ndarray]


def compute_acoustic_features(sound: Sound) -> pl.DataFrame:
    """Return a row per 10 ms of decoded audio. Pitch-dependent features are NaN in unvoiced frames."""
    frames = len(sound.samples) // HOP_SAMPLES
    padded = np.pad(sound.samples, ((WINDOW_SAMPLES - HOP_SAMPLES) // 2, WINDOW_SAMPLES))
    windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW_SAMPLES)[::HOP_SAMPLES][: max(frames, 1)]
    # Blocks overlap by one frame, for the delta features.
    blocks = [
        pl.DataFrame(_compute_frame_features(windows[max(first - 1, 0) : first + _BLOCK_FRAMES]))[int(first > 0) :]
        for first in range(0, len(windows), _BLOCK_FRAMES)
    ]
    edges = np.arange(frames + 1) * HOP_SAMPLES / SAMPLE_RATE
    table = pl.DataFrame({"start": edges[:-1], "end": edges[1:]}).hstack(pl.concat(blocks)[:frames].cast(pl.Float32))
    return table.filter(sound.is_decoded[HOP_SAMPLES // 2 :: HOP_SAMPLES][:frames])


def _compute_frame_features(windows: np.ndarray) -> Columns:
    windows = windows - windows.mean(axis=1, keepdims=True, dtype=np.float64)
    power = np.abs(fft.rfft(windows * _TAPER, FFT_SIZE)) ** 2 + _EPSILON
    loudness = _to_decibels(np.mean(windows**2, axis=1))
    pitch, voicing = _estimate_pitch(power)
    cepstra = fft.dct(np.log(power @ _build_mel_filters().T), norm="ortho")[:, :_CEPSTRA]
    prosody = {
        "pitch_hz": pitch,
        "pitch_change": _compute_delta(12 * np.log2(pitch)),
        "voicing": voicing,
        "loudness": loudness,
        "loudness_change": _compute_delta(loudness),
        "zero_crossings": np.diff(windows > 0, axis=1).mean(axis=1),
    }
    return (
        prosody
        | _compute_voice_quality(power, pitch, voicing, loudness)
        | _compute_spectral_features(power)
        | {f"mfcc{index}": column for index, column in enumerate(cepstra.T)}
        | {f"mfcc{index}_change": _compute_delta(column) for index, column in enumerate(cepstra.T)}
    )


def _estimate_pitch(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return pitch in Hz and voicing, by Boersma's method: the best peak of the window-corrected autocorrelation."""
    lags = np.arange(SAMPLE_RATE // HIGHEST_PITCH - 1, SAMPLE_RATE // LOWEST_PITCH + 2)
    autocorrelation = fft.irfft(power)
    taper = fft.irfft(np.abs(fft.rfft(_TAPER, FFT_SIZE)) ** 2)
    correlation = autocorrelation[:, lags] / autocorrelation[:, :1] / (taper[lags] / taper[0])
    left = correlation[:, :-2]
    centre = correlation[:, 1:-1]
    right = correlation[:, 2:]
    peaks = np.where((centre > left) & (centre >= right), centre, 0)
    # Every multiple of the period peaks too, so lower octaves are penalized.
    best = (np.arange(len(power)), (peaks - 0.05 * np.log2(lags[1:-1])).argmax(axis=1))
    curvature = np.minimum(left[best] - 2 * centre[best] + right[best], -_EPSILON)
    period = lags[1:-1][best[1]] + np.clip((left[best] - right[best]) / (2 * curvature), -0.5, 0.5)
    voicing = np.clip(peaks[best], 0, 0.999)
    return np.where(voicing >= VOICING_THRESHOLD, SAMPLE_RATE / period, np.nan), voicing


def _compute_voice_quality(power: np.ndarray, pitch: np.ndarray, voicing: np.ndarray, loudness: np.ndarray) -> Columns:
    level = _to_decibels(power)
    voiced = np.where(np.isnan(pitch), np.nan, 1)
    quefrency = np.arange(SAMPLE_RATE // HIGHEST_PITCH, SAMPLE_RATE // LOWEST_PITCH)
    cepstrum = signal.detrend(_to_decibels(fft.irfft(level)[:, quefrency] ** 2))
    first, second = (
        level[np.arange(len(level)), np.rint(np.nan_to_num(harmonic * pitch) / _BIN_FREQUENCIES[1]).astype(int)]
        for harmonic in (1, 2)
    )
    return {
        "harmonics_to_noise": _to_decibels(voicing / (1 - voicing)) * voiced,
        "cepstral_peak_prominence": cepstrum.max(axis=1),
        "jitter": np.abs(_compute_delta(np.log(pitch))),
        "shimmer": np.abs(_compute_delta(loudness * voiced)),
        "h1_minus_h2": (first - second) * voiced,
        "alpha_ratio": _to_decibels(
            _select_band(power, 50, 1_000).sum(axis=1) / _select_band(power, 1_000, 5_000).sum(axis=1)
        ),
        "hammarberg_index": _select_band(level, 0, 2_000).max(axis=1) - _select_band(level, 2_000, 5_000).max(axis=1),
    }


def _compute_spectral_features(power: np.ndarray) -> Columns:
    fraction = power / power.sum(axis=1, keepdims=True)
    centroid = fraction @ _BIN_FREQUENCIES
    cumulative = fraction.cumsum(axis=1)
    offset = _BIN_FREQUENCIES - centroid[:, None]
    spread = fraction * offset**2
    centred = _BIN_FREQUENCIES - _BIN_FREQUENCIES.mean()
    bandwidth = np.sqrt(spread.sum(axis=1))
    bands = {
        f"band_from_{low}_hz": _to_decibels(_select_band(fraction, low, high).sum(axis=1))
        for low, high in pairwise(_BAND_EDGES)
    }
    return {
        "centroid": centroid,
        "bandwidth": bandwidth,
        "skewness": (spread * offset).sum(axis=1) / bandwidth**3,
        "log_kurtosis": np.log((spread * offset**2).sum(axis=1) / bandwidth**4),
        "rolloff_50": _BIN_FREQUENCIES[(cumulative >= 0.5).argmax(axis=1)],
        "rolloff_85": _BIN_FREQUENCIES[(cumulative >= 0.85).argmax(axis=1)],
        "flatness": _to_decibels(power).mean(axis=1) - _to_decibels(power.mean(axis=1)),
        "entropy": -(fraction * np.log(fraction)).sum(axis=1),
        "flux": np.linalg.norm(_compute_delta(np.sqrt(fraction)), axis=1),
        "slope_per_khz": 1_000 * _to_decibels(power) @ centred / (centred @ centred),
    } | bands


def _build_mel_filters() -> np.ndarray:
    edges = 700 * np.expm1(np.linspace(0, np.log1p(SAMPLE_RATE / 2 / 700), _MEL_BANDS + 2))
    return np.stack([np.interp(_BIN_FREQUENCIES, edges[index : index + 3], [0, 1, 0]) for index in range(_MEL_BANDS)])


def _select_band(spectrum: np.ndarray, low: float, high: float) -> np.ndarray:
    return spectrum[:, slice(*np.searchsorted(_BIN_FREQUENCIES, [low, high]))]


def _compute_delta(values: np.ndarray) -> np.ndarray:
    return np.diff(values, axis=0, prepend=values[:1])


def _to_decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + _EPSILON)
