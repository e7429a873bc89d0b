"""What the columns of a table are: their types, and their roles in a table of edges."""
