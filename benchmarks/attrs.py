"""Attribute completion and node classification, on real graphs and at scale."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from common import parse_arguments, print_table, run_lacunary, run_python
from sklearn.metrics import f1_score

from lacunary import attrs
from lacunary.attrs.data.labels import read_labels
from lacunary.attrs.evaluation.classification import score_linear_svm
from lacunary.graph import Graph, read_graph
from lacunary.graph.simulate import simulate
from lacunary.metrics.bootstrap import estimate_mean_interval
from lacunary.metrics.classification import compute_f1_scores

TYPES = {"acm": "paper", "imdb": "movie"}
SEEDS = range(5)


def compute_macro_f1(truth: pl.DataFrame, predicted: pl.DataFrame) -> float:
    both = truth.join(predicted, on=truth.columns[0])
    return 100 * f1_score(both["label"], both["label_right"], average="macro")


def read_text_table(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, infer_schema=False)


def mask_rows(graph: Graph, node_type: str, rows: np.ndarray) -> Graph:
    keep_mask = np.arange(graph.count_nodes(node_type))
    keep_mask[rows] = -1
    return replace(graph, features={node_type: graph.features[node_type].take(keep_mask)})


def read_labelled_graph(data: Path, name: str):
    graph = read_graph(data / name)
    inputs = read_labels(data / name / "labels.csv", graph, TYPES[name])
    return graph, inputs, read_labels(data / name / "test_labels.csv", graph, TYPES[name], inputs)


def run_classify(data: Path) -> None:
    """The whole command, at its default seed."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for name, node_type in TYPES.items():
            out, labels = Path(directory, "out.csv"), data / name / "labels.csv"
            cost = run_lacunary("attrs", "classify", data / name, "--type", node_type, "--labels", labels, "-o", out)
            f1 = compute_macro_f1(read_text_table(data / name / "test_labels.csv"), read_text_table(out))
            rows.append({"graph": name, "Macro-F1": f"{f1:.2f}", "CPU seconds": f"{cost.cpu_seconds:.1f}"})
    print_table(rows)


def run_authors(data: Path) -> None:
    """acm's authors, who have no attributes, each labelled by the majority class of their papers. Ties are left out."""
    papers = pl.concat(read_text_table(data / "acm" / file)[:, :2] for file in ("labels.csv", "test_labels.csv"))
    votes = read_text_table(data / "acm" / "written_by.csv").join(papers, on="paper").group_by("author", "label").len()
    top = votes.filter(pl.col("len") == pl.col("len").max().over("author"))
    labels = top.filter(pl.col("author").is_unique())[:, :2].sort("author")
    compare_on_authors(read_graph(data / "acm"), labels)


def compare_on_authors(graph: Graph, labels: pl.DataFrame) -> None:
    """800 labels are drawn for each seed, and the rest are scored."""
    rows = []
    for method in "auto", "hgnn-ac":
        started = time.process_time()
        runs = []
        for seed in SEEDS[:3]:
            shuffled = labels.sample(fraction=1, shuffle=True, seed=seed)
            runs.append(
                compute_macro_f1(shuffled[800:], attrs.classify(graph, "author", shuffled[:800], method=method))
            )
        seconds = (time.process_time() - started) / len(runs)
        rows.append(
            {"method": method, "Macro-F1": f"{estimate_mean_interval(runs):.2f}", "CPU seconds a run": f"{seconds:.0f}"}
        )
    print_table(rows)


def run_neural(data: Path) -> None:
    """What `classify --method hgnn-ac` itself answers on imdb."""
    graph = read_graph(data / "imdb")
    truth = read_text_table(data / "imdb" / "test_labels.csv")
    runs = (
        attrs.classify(graph, "movie", data / "imdb" / "labels.csv", method="hgnn-ac", seed=seed) for seed in SEEDS[:3]
    )
    print_table(
        [{"graph": "imdb", "Macro-F1": f"{estimate_mean_interval([compute_macro_f1(truth, run) for run in runs]):.2f}"}]
    )


def run_cora(data: Path) -> None:
    """40% of the papers keep their words, and half of all papers are scored."""
    graph, recalls = read_graph(data / "cora"), {}
    words = graph.features["paper"].values.toarray()
    for seed in SEEDS:
        order = np.random.default_rng(seed).permutation(len(words))
        masked, test = mask_rows(graph, "paper", order[int(0.4 * len(words)) :]), order[len(words) // 2 :]
        for method in "mean", "neighbours", "propagate", "kriging", "auto":
            filled = attrs.complete(masked, method=method).graph.features["paper"].values[test]
            hits = np.take_along_axis(words[test], np.argsort(-filled, axis=1)[:, :10], axis=1)
            recalls.setdefault(method, []).append(np.mean(hits.sum(axis=1) / words[test].sum(axis=1)))
    print_table(
        [{"method": method, "Recall@10": f"{estimate_mean_interval(runs):.4f}"} for method, runs in recalls.items()]
    )


def run_paper(data: Path) -> None:
    """HGNN-AC on 400 + 400 labels, then a linear SVM on 20% of the test nodes."""
    from lacunary.attrs.neural import fit

    rows = []
    for name, node_type in TYPES.items():
        (graph, inputs, test), scores, started = read_labelled_graph(data, name), [], time.process_time()
        for seed in SEEDS[:2]:
            vectors = fit(graph, "hgnn-ac", node_type, inputs, final_epochs=0, seed=seed).embed(node_type)
            scores.append(100 * score_linear_svm(vectors, test, 0.2, seed))
        seconds = (time.process_time() - started) / len(scores)
        rows.append(
            {
                "graph": name,
                "Macro-F1": ", ".join(f"{score:.2f}" for score in scores),
                "CPU seconds a run": f"{seconds:.0f}",
            }
        )
    print_table(rows)


def run_ablation(data: Path) -> None:
    """acm with the words of 40% of the papers hidden. Differences are paired by seed."""
    from lacunary.attrs.neural import fit

    variants = {
        "attention": ("hgnn-ac", {}),
        "plain mean": ("hgnn-ac", {"attention": False}),
        "edge loss": ("hgnn-ac-edges", {}),
        "no edge loss": ("hgnn-ac-edges", {"edge_weight": 0}),
    }
    (graph, inputs, test), runs = read_labelled_graph(data, "acm"), {}
    for seed in SEEDS[:3]:
        size = graph.count_nodes("paper")
        masked = mask_rows(graph, "paper", np.random.default_rng(seed).permutation(size)[: int(0.4 * size)])
        probabilities = {"auto": attrs.Classifier.fit(masked, "paper", inputs, "auto", seed)[1]}
        for name, (method, changes) in variants.items():
            probabilities[name] = fit(masked, method, "paper", inputs, seed=seed, **changes).predict_probabilities(
                "paper", inputs
            )
        for name, each in probabilities.items():
            runs.setdefault(name, []).append(
                100 * compute_f1_scores(test.truth, inputs.select_classes(each[test.nodes]))["macro_f1"]
            )
    for better, worse in ("attention", "plain mean"), ("edge loss", "no edge loss"):
        runs[f"{better} - {worse}"] = np.subtract(runs[better], runs[worse])
    print_table(
        [{"variant": name, "Macro-F1": f"{estimate_mean_interval(scores):.2f}"} for name, scores in runs.items()]
    )


def write_simulated(directory: Path, authors: int, papers: int, reads: int) -> np.ndarray:
    """A graph with 64 columns, in which 40% of the papers have no row, and 5,000 labels. Returns the true rows."""
    simulation, rng = simulate(authors, papers, reads, width=64), np.random.default_rng(0)
    hidden = rng.random(papers) < 0.4
    replace(simulation, vectors=simulation.vectors * ~hidden[:, None]).write(directory)
    classes = simulation.topics * 8 // (simulation.topics.max() + 1)
    pl.DataFrame({"paper": simulation.paper_ids, "label": classes})[:5_000].write_csv(directory / "labels.csv")
    print(f"{authors + papers:,} nodes and {sum(map(len, simulation.tables.values())):,} edges\n")
    return simulation.vectors * hidden[:, None]


def compute_relative_error(truth: np.ndarray, ids: pl.Series, filled: np.ndarray) -> float:
    truth = truth[ids.str.slice(1).cast(int).to_numpy()]
    hidden = truth.any(axis=1)
    return float(
        np.square(filled - truth)[hidden].sum() / np.square(filled[~hidden].mean(axis=0) - truth)[hidden].sum()
    )


def build_result_row(what: str, cost, **more) -> dict:
    return {"what": what, "seconds": f"{cost.seconds:.0f}", "GB": f"{cost.gigabytes:.1f}", **more}


def run_million(_: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        data, out = Path(name, "data"), Path(name, "out")
        truth = write_simulated(data, 100_000, 900_000, 8_600_000)
        ours = run_lacunary("attrs", "complete", data, "-o", out)
        ids = pl.read_csv(out / "paper_ids.txt", has_header=False).to_series()
        peer = run_python(Path(__file__).with_name("attrs_peer.py"), data)
        runs = [("attrs complete", ours, out / "paper.npy"), ("FeaturePropagation", peer, data / "peer.npy")]
        print_table(
            [
                build_result_row(what, cost, error=compute_relative_error(truth, ids, np.load(file)))
                for what, cost, file in runs
            ]
        )


def run_growth(_: Path) -> None:
    """About the size of academic, and ten times that."""
    for scale in 1, 10:
        with tempfile.TemporaryDirectory() as name:
            data, out = Path(name, "data"), Path(name, "out")
            write_simulated(data, 6_600 * scale, 80_000 * scale, 850_000 * scale)
            commands = {
                "complete": ["-o", out],
                "classify": ["--type", "paper", "--labels", data / "labels.csv", "-o", f"{out}.parquet"],
            }
            print_table(
                [
                    build_result_row(f"{word}, {scale} x", run_lacunary("attrs", word, data, *rest))
                    for word, rest in commands.items()
                ]
            )


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("run_"): part
        for part in (run_classify, run_authors, run_neural, run_cora, run_paper, run_ablation, run_million, run_growth)
    }
    options = parse_arguments(__doc__, list(parts))
    for part in options.parts:
        parts[part](options.data)
