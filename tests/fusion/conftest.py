import string

import pytest

pytest.importorskip("torch")

from lacunary import fusion
from lacunary.fusion import simulate


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LACUNARY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def planted():
    """Tables of a simulated data set, and where each sample's evidence is."""
    return simulate.generate_planted_evidence(400)


@pytest.fixture(scope="session")
def anchored(planted):
    return fusion.fit(planted[0], model="anchored", epochs=20)


@pytest.fixture
def write_directory(tmp_path):
    def write(tables, name="data"):
        (tmp_path / name).mkdir()
        for stem, table in tables.items():
            if isinstance(table, str):
                (tmp_path / name / f"{stem}.csv").write_text(table, encoding="utf-8")
            else:
                table.write_csv(tmp_path / name / f"{stem}.csv")
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A directory with an untrained text encoder that spells words letter by letter."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    directory = tmp_path_factory.mktemp("bert")
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(tokens), initializer_range=0.2, **sizes)).save_pretrained(directory)
    return str(directory)
