"""The default method on a table: a model for each column."""
