"""The public functions of `links`, and the model class that has them as methods.

Training, evaluation and the server are imported on first use, so that a query does not wait for their libraries.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from lacunary.errors import InputError
from lacunary.graph import GraphSource, TableOptions, read_graph
from lacunary.io.output import check_output_directory
from lacunary.io.tables import TableSource
from lacunary.links.commands.embed import embed
from lacunary.links.commands.explain import explain
from lacunary.links.commands.predict import predict
from lacunary.links.commands.recommend import recommend
from lacunary.links.commands.similar import audience, similar
from lacunary.links.features.context import Checkpoints
from lacunary.links.model import KIND, ModelSource, ModelState
from lacunary.links.settings import LinkSettings, SettingsSource
from lacunary.links.storage.directory import load_model, save_model
from lacunary.links.updating.fold_in import fold_in_events
from lacunary.runtime.cluster import open_mapper
from lacunary.runtime.extras import require_extras
from lacunary.runtime.forks import reject_forked_child
from lacunary.runtime.threads import limit_blas_threads

if TYPE_CHECKING:
    from lacunary.links.evaluation.evaluate import Evaluation

_MAX_EVALUATED_K = 1_000


def fit(
    graph: GraphSource,
    output: str | Path | None = None,
    *,
    relation: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    repeats: bool | None = None,
    settings: SettingsSource = None,
    cluster: str | None = None,
    **options: Unpack[TableOptions],
) -> LinkModel:
    """Fit a model of one relation, with all the others as evidence.

    Args:
        graph: A directory with graph.toml, a Graph, or one table of edges or events in any form.
        output: A directory to save the model to. An interrupted `full` fit then resumes from its finished signals.
        relation: The relation to predict; by default the first.
        preset: "standard", or "full" for trained graph models too.
        seed: The same data, settings and seed give the same model.
        repeats: Learn what comes next, new or not.
        settings: A `LinkSettings`, a dict or a TOML file. The keywords above win.
        cluster: A Dask scheduler's address, or "local".
        **options: For one table: `columns`, `time`, `order`, `weight`, `rating`, `liked`, `event` and the others of
            `lacunary.graph.read_graph`.

    Returns:
        The model. Its `summary` holds its validation metrics.

    Example:
        >>> model = fit("orders.csv", columns=["customer", "product"], time="date", repeats=True)
    """
    from lacunary.links.training.fit import train_model

    reject_forked_child()
    resolved = LinkSettings.resolve(settings, relation=relation, preset=preset, seed=seed, repeats=repeats)
    checkpoints = Checkpoints()
    if output is not None:
        check_output_directory(output, KIND)
        checkpoints = Checkpoints(Path(f"{Path(output).resolve()}.resume"))
    with open_mapper(cluster) as mapper, limit_blas_threads():
        model = train_model(read_graph(graph, **options), resolved, mapper, checkpoints).model
    if output is not None:
        model = save_model(model, output)
        checkpoints.clear()
    return _wrap_model(model)


def load(model: ModelSource) -> LinkModel:
    """Open a model directory of any released format. Loading runs no code from the directory.

    Args:
        model: The directory that `fit` or `update` wrote. A model that is already loaded is returned as it is.

    Example:
        >>> model = load("model")
    """
    return _wrap_model(load_model(model))


def update(
    model: ModelSource,
    graph: GraphSource,
    output: str | Path | None = None,
    *,
    add: bool = False,
    batch_id: str | None = None,
    allow_shrink: bool = False,
    **options: Unpack[TableOptions],
) -> LinkModel:
    """Recompute a model's features from new data, and keep its trees. Repeating an update changes nothing.

    Args:
        model: A model, or its directory. It is not changed, unless that directory is also the `output`.
        graph: All current data, with the relations of the fit. A node that it lacks is deleted from the model.
        output: A directory to save the new model to. It is locked, so concurrent updates run one after another.
        add: Take `graph` as new rows only, to be added to the model's. It may then hold only some of the relations
            and feature columns. A batch that is empty, or that the model already contains, changes nothing.
        batch_id: With `add`, a name for the batch. A batch whose id the model has recorded is skipped.
        allow_shrink: Without `add`, accept data that lacks over half of a relation's edges or a feature's values.
        **options: For one table, as in `read_graph`. Its columns have the roles that they had in the fit.

    Returns:
        The new model. Its new targets can be recommended at once.

    Example:
        >>> update("model", "today.csv", "model", add=True)
    """
    from lacunary.links.updating.update import update_model

    return _wrap_model(update_model(model, graph, output, add, batch_id, allow_shrink, options))


def fold_in(model: ModelSource, history: TableSource) -> LinkModel:
    """Add fresh events of new or known sources for many later calls, without retraining any signal.

    Args:
        model: A model, or its directory. It is not changed.
        history: Events with the columns that the fit took. Those of unknown targets are left out: `update` takes them.

    Returns:
        A model in whose graph these events are edges, for every source's paths.

    Example:
        >>> fold_in(model, pl.DataFrame({"user": ["new"], "movie": ["1"]})).recommend(sources=["new"])
    """
    return _wrap_model(fold_in_events(load_model(model), history))


def evaluate(
    graph: GraphSource,
    *,
    test: TableSource | None = None,
    split: str | None = None,
    k: int = 20,
    repeats: bool | None = None,
    compare: Mapping[str, TableSource] | None = None,
    course: bool = False,
    sweep: bool = False,
    relation: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    settings: SettingsSource = None,
    **options: Unpack[TableOptions],
) -> Evaluation:
    """Fit a model without the test edges, and measure its lists and scores beside tuned baselines.

    Args:
        graph: As in `fit`.
        test: Later edges or events, with the columns of the fit; or pairs with a 0/1 `label`.
        split: With no `test`: "time", "last", "random" or "cold". By default the first of these that the data allows.
        k: The length of the lists.
        repeats: As in `fit`. A known pair that happens again is then a hit too.
        compare: Your own lists by name, each in the form of `recommend`, to be measured on the same sources.
        course: Also run the CS3319 course's optimistic protocol.
        sweep: Also try LightGCN at nine sizes.
        relation, preset, seed, settings, **options: As in `fit`.

    Returns:
        The results. Its `metrics` are plain data, and `lacunary.report.links.write` makes its report.

    Example:
        >>> evaluate("shop", split="time", k=10).metrics["lists"]["model"]["ndcg"]
    """
    from lacunary.links.evaluation.evaluate import evaluate_graph

    reject_forked_child()
    if not 1 <= k <= _MAX_EVALUATED_K:
        raise InputError(f"k is the length of each list, from 1 to {_MAX_EVALUATED_K:,}, not {k}.")
    resolved = LinkSettings.resolve(settings, relation=relation, preset=preset, seed=seed, repeats=repeats)
    evaluation = evaluate_graph(read_graph(graph, **options), resolved, test, split, k, compare, course, sweep)
    return replace(evaluation, model=_wrap_model(evaluation.model))


def serve(model: ModelSource, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Answer requests over HTTP until Ctrl-C or SIGTERM. Those in flight are then finished.

    Args:
        model: A model's directory, whose replacements are taken up between requests; or a model in memory.
        host: The address to listen on. Any but loopback needs a token in the environment variable LACUNARY_TOKEN.
        port: The port, or 0 for a free one.

    Example:
        >>> serve("model", port=8080)
    """
    require_extras("serve")
    from lacunary.server.run import run_server

    run_server(model, host, port)


class LinkModel(ModelState):
    """What `fit` returns and `load` opens. Each function that takes a model is also its method.

    Example:
        >>> model.recommend(k=5, sources=["ann"])
    """

    predict = predict
    recommend = recommend
    similar = similar
    audience = audience
    embed = embed
    explain = explain
    update = update
    fold_in = fold_in

    def save(self, path: str | Path) -> None:
        """Write the model's directory atomically. An earlier model there is replaced."""
        save_model(self, path)


def _wrap_model(state: ModelState) -> LinkModel:
    return state if isinstance(state, LinkModel) else LinkModel(**vars(state))
