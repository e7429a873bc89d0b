"""A link model's directory, and the migrations of earlier formats."""
