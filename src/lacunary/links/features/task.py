"""What a model predicts."""

from dataclasses import dataclass

from lacunary.graph import Graph, Relation
from lacunary.graph.metapaths import Step, list_steps


@dataclass(frozen=True)
class Task:
    """The relation and direction to predict, and the relations that describe a source. It holds no edges."""

    step: Step
    """The step from a source to its targets."""
    source_steps: tuple[Step, ...]
    """Every step that starts at the source type."""
    event_relations: tuple[str, ...]
    """The predicted relation, then the user's other relations from its source type to its target type."""
    ordered_relations: tuple[str, ...]
    """The `event_relations` whose events can be ordered together with those of the predicted relation."""

    @property
    def relation(self) -> str:
        """The name of the predicted relation."""
        return self.step.relation

    @staticmethod
    def from_graph(graph: Graph, relation: str) -> Task:
        """Return the task of predicting the targets of `relation` from its sources."""
        predicted = graph.relations[relation]
        step = get_forward_step(predicted)
        parallel = [
            other
            for other in graph.drop_derived_relations().relations.values()
            if (other.source, other.target) == (step.start, step.end) and other.name != relation
        ]
        ordered = [predicted, *(other for other in parallel if _has_same_clock(other, predicted))]
        return Task(
            step,
            tuple(other for other in list_steps(graph) if other.start == step.start),
            tuple(other.name for other in [predicted, *parallel]),
            tuple(other.name for other in ordered if predicted.clock),
        )


def get_forward_step(relation: Relation) -> Step:
    """Return the step from a relation's sources to its targets."""
    return Step(relation.name, "forward" if relation.directed else "both", relation.source, relation.target)


def _has_same_clock(other: Relation, predicted: Relation) -> bool:
    """Whether the times of the two relations can be compared. Orders can only if they come from one table."""
    is_same_table = predicted.event_column is not None and other.event_column == predicted.event_column
    return other.clock == predicted.clock and (predicted.clock != "order" or is_same_table)
