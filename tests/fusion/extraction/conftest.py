import json
import string

import pytest

pytest.importorskip("av")

import av

from lacunary.fusion.extraction.extractor import ExtractSettings
from lacunary.fusion.pretrained import pin_revision


@pytest.fixture(scope="session")
def tiny(tiny_bert, tmp_path_factory):
    """Settings that name untrained models, for whatever does not hang on what they know."""
    import torch
    import transformers

    torch.manual_seed(0)
    speech = tmp_path_factory.mktemp("speech")
    faces = tmp_path_factory.mktemp("faces")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    (speech / "vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(letters)}))
    transformers.Wav2Vec2CTCTokenizer(str(speech / "vocab.json")).save_pretrained(speech)
    transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(conv_dim=[8] * 7, **sizes)).save_pretrained(speech)
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(faces)
    (faces / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return {"text_encoder": tiny_bert, "speech_model": str(speech), "face_encoder": str(faces)}


@pytest.fixture(scope="session")
def wav2vec2():
    return pin_revision(ExtractSettings().speech_model)


@pytest.fixture
def write_sound():
    def write(path, *tracks, codec="pcm_s16le", layout="mono", default=0, options=None):
        """Each track has the same samples in every channel."""
        with av.open(str(path), "w", options=options) as container:
            streams = [container.add_stream(codec, 16_000, layout=layout) for _ in tracks]
            for index, stream in enumerate(streams):
                stream.disposition = av.stream.Disposition.default.value * (index == default)
                if codec == "aac":
                    # FFmpeg's encoder hangs on noise at its default bit rate, with 16 kHz mono.
                    stream.cctx.bit_rate = 48_000
                if codec == "mp3":
                    stream.codec_context.options = {"abr": "1", "b": "48k"}
            for stream, samples in zip(streams, tracks, strict=True):
                packed = (32_767 * samples).astype("int16").repeat(av.AudioLayout(layout).nb_channels)
                frame = av.AudioFrame.from_ndarray(packed[None], "s16", layout)
                frame.rate = 16_000
                frame.pts = 0
                container.mux([*stream.encode(frame), *stream.encode(None)])
        return path

    return write
