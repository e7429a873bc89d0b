"""The engine that scores pairs and ranks lists. It works on node indices, and knows no file, frame or request."""
