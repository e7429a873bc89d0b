"""Model directories, and records with explicit keys."""
