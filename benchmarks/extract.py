"""Measure `lacunary fusion extract` on the GRID clips, and on clips made from them."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from common import parse_arguments, print_table, run_lacunary

from lacunary import fusion
from lacunary.fusion.extraction.decode import SAMPLE_RATE, Media
from lacunary.fusion.extraction.extractor import ExtractSettings
from lacunary.fusion.extraction.simulate import write_clip
from lacunary.fusion.extraction.speech import MAX_MISMATCH, align_words
from lacunary.fusion.pretrained import pin_revision

SENTENCES = [
    "the weather should improve before seven tomorrow",
    "my sister found a little green bottle under water",
    "nobody thought this film would have such quiet charm",
]


def run_grid(data: Path, work: Path) -> None:
    clips = data / "grid" / "clips.csv"
    fusion.extract(data / "grid" / "swwp2s.mpg", work / "warm-up")
    started = time.perf_counter()
    result = fusion.extract(clips, work / "grid")
    seconds = time.perf_counter() - started
    truth = pl.read_csv(data / "grid" / "word_times.csv")
    words = pl.read_parquet(work / "grid" / "text.parquet").filter(id=truth["id"][0])
    row = {
        "clips with three modalities": result.filter(pl.min_horizontal("text", "audio", "vision") > 0).height,
        "successes": result.filter(status="success").height,
        "mean start error, ms": round(1_000 * (words["start"] - truth["start"]).abs().mean()),
        "mean end error, ms": round(1_000 * (words["end"] - truth["end"]).abs().mean()),
        "seconds per second of clip": seconds / result["seconds"].sum(),
    }
    print_table([row])
    print_table(fusion.compare_alignments(work / "grid").ranking.select("alignment", "value").to_dicts())


def run_altered(data: Path, work: Path) -> None:
    """The reference clip blacked out for a second, delayed by a second of silence, and cut short."""
    source = data / "grid" / "swwp2s.mpg"
    text = "set white with p two soon"
    pictures, sound = _decode_clip(source)
    (clips := work / "clips").mkdir()
    write_clip(clips / "plain.mp4", pictures, sound)
    write_clip(clips / "black.mp4", [(index, image * np.uint8(not 1 <= index < 2)) for index, image in pictures], sound)
    write_clip(clips / "later.mp4", pictures, np.pad(sound, (SAMPLE_RATE, 0)))
    (clips / "cut.mpg").write_bytes(source.read_bytes()[:200_000])
    for name in ("plain", "black", "later", "cut"):
        (clips / f"{name}.txt").write_text(text)
    print_table(fusion.extract(clips, work / "data").to_dicts())
    words, faces = (pl.read_parquet(work / "data" / f"{name}.parquet") for name in ("text", "vision"))
    moved = words.filter(id="later")["start"] - words.filter(id="plain")["start"]
    gaps = faces.filter(id="black").select(pl.col("end").shift(), "start").filter(pl.col("end") < pl.col("start"))
    print_table([{"words moved by": f"{moved.min():.3f} to {moved.max():.3f}", "holes in vision": gaps.rows()}])


def run_assembled(data: Path, work: Path) -> None:
    """Words from espeak-ng, laid at known offsets with and without pauses, over faint noise."""
    if not shutil.which("espeak-ng"):
        raise SystemExit("This part needs espeak-ng.")
    model = pin_revision(ExtractSettings().speech_model)
    rng = np.random.default_rng(0)
    rows = []
    for name, pauses in (("pauses of 0.1 to 0.5 s", (0.1, 0.5)), ("no pauses", (0, 0))):
        errors = []
        flagged = 0
        for sentence in SENTENCES:
            parts = [np.zeros(SAMPLE_RATE // 2)]
            starts = []
            for word in sentence.split():
                subprocess.run(["espeak-ng", "-v", "en-us", "-w", work / "word.wav", word], check=True)
                samples = Media(work / "word.wav").read_audio().samples
                loud = np.flatnonzero(np.abs(samples) > 0.01)
                starts.append(sum(map(len, parts)) / SAMPLE_RATE)
                parts += [samples[loud[0] : loud[-1]], np.zeros(round(rng.uniform(*pauses) * SAMPLE_RATE))]
            sound = np.concatenate(parts)
            result = align_words((sound + rng.normal(0, 1e-3, len(sound))).astype(np.float32), sentence.split(), model)
            errors += list(1_000 * (result.start - starts))
            flagged += result.mismatch > MAX_MISMATCH
        summary = {"mean start error, ms": round(np.abs(errors).mean()), "bias, ms": round(np.mean(errors))}
        rows.append({"speech": name, "words": len(errors)} | summary | {"flagged": flagged})
    print_table(rows)


def run_long(data: Path, work: Path) -> None:
    """The reference clip 200 times over: ten minutes."""
    pictures, sound = _decode_clip(data / "grid" / "swwp2s.mpg")
    sound = np.tile(np.pad(sound, (0, 3 * SAMPLE_RATE - len(sound))), 200)
    write_clip(
        work / "long.mp4", ((3 * turn + index, image) for turn in range(200) for index, image in pictures), sound
    )
    (work / "long.txt").write_text("set white with p two soon " * 200)
    cost = run_lacunary("fusion", "extract", work / "long.mp4", "-o", work / "long")
    starts = pl.read_parquet(work / "long" / "text.parquet")["start"].to_numpy().reshape(200, 6)
    truth = pl.read_csv(data / "grid" / "word_times.csv")["start"].to_numpy() + 3 * np.arange(200)[:, None]
    shown = {"seconds": round(cost.seconds), "CPU seconds": round(cost.cpu_seconds), "GB": cost.gigabytes}
    print_table([shown | {"mean start error, ms": round(1_000 * np.abs(starts - truth).mean())}])


def _decode_clip(path: Path) -> tuple[list[tuple[float, np.ndarray]], np.ndarray]:
    media = Media(path)
    return [
        (picture.start, picture.to_array(288, "rgb24")) for picture in media.iterate_video_frames()
    ], media.read_audio().samples


PARTS = {part.__name__.removeprefix("run_"): part for part in (run_grid, run_altered, run_assembled, run_long)}

if __name__ == "__main__":
    parsed = parse_arguments(__doc__, list(PARTS))
    for part in parsed.parts:
        print(f"## {part}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](parsed.data, Path(scratch))
