"""The data that signals compute from: graph views, source histories, meta-paths and the feature plan."""
