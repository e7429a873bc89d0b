"""Node classification and embedding."""
