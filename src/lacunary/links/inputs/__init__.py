"""Reading of the tables that accompany a query: pairs, id lists and fresh events."""
