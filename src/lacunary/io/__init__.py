"""Reading tables and arrays, and writing output atomically."""
