"""Extracts timestamped text, audio and vision features from media files into a data directory."""
