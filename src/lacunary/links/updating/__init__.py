"""Later data under the trees of an earlier fit."""
