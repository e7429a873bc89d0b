"""Features, labels and structure in the forms that the models read."""
