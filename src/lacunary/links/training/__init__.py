"""Training: hold-out splits, feature selection, and the classifier and ranker."""
