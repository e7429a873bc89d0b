"""The ways in which edges are held out."""

from enum import StrEnum


class SplitKind(StrEnum):
    """The values are what users type and what models store. A fit uses only the first three."""

    RANDOM = "random"
    TIME = "time"
    """Every relation is cut at one time."""
    LAST = "last"
    """Each source's last events are hidden."""
    COLD = "cold"
    """Some targets lose all their edges."""
    FILE = "file"
    """The user's test file holds the hidden edges."""

    @property
    def preserves_order(self) -> bool:
        """Whether each source's hidden events come after its visible ones."""
        return self in (SplitKind.TIME, SplitKind.LAST)

    @property
    def description(self) -> str:
        """The hidden edges, as a noun phrase for summaries and reports."""
        return {
            SplitKind.RANDOM: "edges hidden at random",
            SplitKind.TIME: "latest edges",
            SplitKind.LAST: "last events of each source",
            SplitKind.COLD: "edges of targets that lost every edge",
            SplitKind.FILE: "edges of the test file",
        }[self]
