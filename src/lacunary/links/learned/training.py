"""Large-batch training of an encoder on the BPR loss, with early stopping."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pydantic import Field
from scipy import sparse

from lacunary.console import track
from lacunary.graph import Graph, Relation
from lacunary.graph.union import build_adjacency, get_type_slices
from lacunary.kernels.rows import allocate_aligned
from lacunary.links.learned.propagation import GraphEncoder, Parameter
from lacunary.links.learned.ranking import EdgeSampler
from lacunary.settings import Settings

_VALIDATION_FRACTION, _VALIDATION_EDGES, _VALIDATION_NEGATIVES = 0.05, 5_000, 100
_MIN_EDGES_FOR_VALIDATION = 2_000
_VALIDATION_INTERVAL = 4


class TrainingSettings(Settings):
    dimensions: int = Field(128, ge=1, le=4_096)
    """The length of a node's vector."""
    steps: int = Field(60, ge=1, le=1_000_000)
    """The most updates. The last third of them, or half as many as came before an early stop, cool down."""
    patience: int = Field(3, ge=0)
    """Stop after this many checks of held-out edges, four steps apart, bring no gain. 0 never stops early."""
    batch_share: float = Field(0.4, gt=0, le=1)
    """The share of the edges in each step."""
    learning_rate: float = Field(1, gt=0, le=100)
    """About how far Adam moves a vector in one step. Below 20 edges a node it shrinks, to 0.3 of this."""
    l2: float = Field(0.006, ge=0, le=100)
    """The penalty on a vector's squared length, for each edge and negative that it takes part in."""
    negatives: float = Field(2, gt=0, le=1_000)
    """Negatives for each edge of a batch. A source's edges share them, and it gets at least 16."""
    odds: float = Field(10, gt=0, le=1e6)
    """The weight of the negatives against an edge. 1 is plain BPR; more looks to the top of a list."""
    popular: float = Field(0.03, ge=0, le=0.5)
    """The share of negatives drawn by degree."""
    nearby: float = Field(0.02, ge=0, le=0.5)
    """The share of negatives drawn from the targets of the source's neighbours. The rest are uniform."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same vectors, on any number of threads."""


@dataclass
class BPRTrainer:
    encoder: GraphEncoder
    edges: EdgeSampler
    ends: tuple[slice, slice]
    """The encoder's rows for the relation's sources, and for its targets."""
    settings: TrainingSettings
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._gradient = allocate_aligned(*self.encoder.free.values.shape)
        # With few edges a node, gradients are noisy and long steps learn the noise.
        linked = sum(np.count_nonzero(np.diff(indptr)) for indptr, _ in (self.edges.known, self.edges.transposed))
        density = np.clip(2 * len(self.edges.source) / linked / 20, 0.3, 1)
        self._rate = float(density * self.settings.learning_rate / self.settings.dimensions**0.5)

    def run_step(self, matrix: sparse.csr_array, allowed: np.ndarray, rate_multiplier: float = 1) -> None:
        """Do one update on a new batch of the `allowed` edges, at `rate_multiplier` times the learning rate."""
        settings, gradient, (sources, targets) = (self.settings, self._gradient, self.ends)
        batch_mask = allowed & (self.rng.random(len(allowed), np.float32) < settings.batch_share)
        batch = self.edges.sample_batch(
            batch_mask,
            self.rng,
            ratio=settings.negatives,
            min_negatives=16,
            popular=settings.popular,
            nearby=settings.nearby,
        )
        vectors = self.encoder.forward(matrix)
        gradient.fill(0)
        batch.add_gradients(vectors[sources], vectors[targets], settings.odds, gradient[sources], gradient[targets])
        for parameter, slope in zip(self.encoder.parameters, self.encoder.backward(matrix, gradient), strict=True):
            parameter.apply_gradient(slope, rate_multiplier * self._rate)

    def train_until_plateau(self, matrix: sparse.csr_array, validation_mask: np.ndarray, steps: int) -> int:
        """Train at the full learning rate until the validation edges stop improving. Return the best step."""
        validation = self.edges.sample_batch(validation_mask, self.rng, min_negatives=_VALIDATION_NEGATIVES)
        best, best_step, saved = 0.0, steps, []
        for step in track(range(1, steps + 1), "Training"):
            self.run_step(matrix, ~validation_mask)
            if len(validation.candidates) and (steps - step) % _VALIDATION_INTERVAL == 0:
                vectors = self.encoder.forward(matrix)
                quality = validation.compute_ndcg(vectors[self.ends[0]], vectors[self.ends[1]])
                if quality > best:
                    best, best_step = quality, step
                    saved = [(parameter.values, parameter.values.copy()) for parameter in self.encoder.parameters]
                elif step - best_step >= self.settings.patience * _VALIDATION_INTERVAL:
                    break
        for values, copy in saved:
            values[:] = copy
        return best_step


def build_trainer(
    graph: Graph, relation: Relation, settings: TrainingSettings, build_encoder: Callable[[Parameter], GraphEncoder]
) -> BPRTrainer:
    """Return a randomly initialized trainer. `build_encoder` wraps the nodes' free vectors in an encoder."""
    rng, rows = np.random.default_rng(settings.seed), get_type_slices(graph)
    sources, targets = rows[relation.source], rows[relation.target]
    links = build_adjacency(graph, weighted=False)
    edges = EdgeSampler.from_relation(relation, peers=links[sources, sources])
    uses = np.ones(links.shape[0])
    uses[sources] += np.diff(edges.known[0])
    uses[targets] += np.diff(edges.transposed[0]) + relation.matrix.nnz / relation.matrix.shape[1]
    free = Parameter(len(uses), settings.dimensions, settings.l2 * settings.batch_share * uses)
    free.values[:] = rng.standard_normal(free.values.shape, np.float32) * (0.15 / settings.dimensions**0.5)
    return BPRTrainer(build_encoder(free), edges, (sources, targets), settings, rng)


def train_embeddings(
    trainer: BPRTrainer, relation: Relation, build_matrix: Callable[[Relation], sparse.csr_array]
) -> np.ndarray:
    """Train with some edges held out, then decay the learning rate on all.

    `build_matrix` gives the propagation matrix.
    """
    settings, edges = trainer.settings, trainer.edges
    validation_mask = np.zeros(edges.edge_count, bool)
    if settings.patience and edges.edge_count >= _MIN_EDGES_FOR_VALIDATION:
        validation_count = min(int(_VALIDATION_FRACTION * edges.edge_count), _VALIDATION_EDGES)
        validation_mask[trainer.rng.choice(edges.edge_count, validation_count, replace=False)] = True
    best_step = trainer.train_until_plateau(
        build_matrix(relation.filter_edges(~validation_mask[edges.edge])), validation_mask, 2 * settings.steps // 3
    )
    matrix, decay_steps = (
        build_matrix(relation),
        min(settings.steps - best_step, best_step // 2 + _VALIDATION_INTERVAL),
    )
    for remaining in track(range(decay_steps, 0, -1), "Cooling down"):
        trainer.run_step(matrix, np.ones(edges.edge_count, bool), remaining / (decay_steps + 1))
    return trainer.encoder.forward(matrix)
