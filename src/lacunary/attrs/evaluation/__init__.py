"""The experiments behind `evaluate`."""
