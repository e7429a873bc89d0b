"""DIRECTORY: RecTools' SASRec on a next-item data set, trained until validation stops improving, or for 20 minutes.

RecTools needs NumPy 1, so run this in an environment of its own: `pip install "rectools[torch]" "pyarrow<18"`.
"""

import copy
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning import seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

K = 10
EPOCHS_PER_CHECK = 2
EARLY_STOPPING_ROUNDS = 3
MAX_SECONDS = 1_200


def read_events(path: Path) -> pd.DataFrame:
    rows = pd.read_parquet(path)
    return pd.DataFrame({Columns.User: rows.iloc[:, 0], Columns.Item: rows.iloc[:, 1], Columns.Weight: 1.0}).assign(
        **{Columns.Datetime: pd.to_datetime(rows["position"], unit="D")}
    )


def compute_quality(model: SASRecModel, known: Dataset, expected: pd.DataFrame) -> tuple[float, float]:
    """Return HR@10 and NDCG@10 of each user's one expected item."""
    lists = model.recommend(expected[Columns.User], known, K, filter_viewed=True, on_unsupported_targets="ignore")
    ranks = expected.merge(lists, on=Columns.UserItem)[Columns.Rank]
    return len(ranks) / len(expected), (1 / np.log2(ranks + 1)).sum() / len(expected)


train, valid, test = (read_events(Path(sys.argv[1], f"{name}.parquet")) for name in ("events", "valid", "test"))
seed_everything(0)
dataset = Dataset.construct(train)
model = SASRecModel(n_factors=64, n_heads=2, dropout_rate=0.5, session_max_len=10, lr=0.003)
seconds = 0.0
checks = []
while seconds < MAX_SECONDS and (not checks or np.argmax(checks) >= len(checks) - EARLY_STOPPING_ROUNDS):
    started = time.perf_counter()
    model.fit_partial(dataset, EPOCHS_PER_CHECK, EPOCHS_PER_CHECK)
    seconds += time.perf_counter() - started
    checks.append(compute_quality(model, dataset, valid)[1])
    print(f"{EPOCHS_PER_CHECK * len(checks)} epochs, {seconds:.0f} s: validation NDCG@10 {checks[-1]:.4f}", flush=True)
    if checks[-1] == max(checks):
        best_weights = copy.deepcopy(model.torch_model.state_dict())
        best_seconds = seconds
model.torch_model.load_state_dict(best_weights)
hit_rate, ndcg = compute_quality(model, Dataset.construct(pd.concat([train, valid])), test)
print(f"HR@10 {hit_rate:.4f}, NDCG@10 {ndcg:.4f}, after {best_seconds:.0f} s of training")
