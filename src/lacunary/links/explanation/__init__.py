"""Explanations: feature contributions and paths for analysts, and reasons for end users."""
