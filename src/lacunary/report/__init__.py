"""Results as figures and a page. Nothing here computes a result."""
