"""Word embeddings from a pretrained encoder."""
