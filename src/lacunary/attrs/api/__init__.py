"""The public functions, one per module so that each imports only what it runs. `lacunary.attrs` exports them."""
