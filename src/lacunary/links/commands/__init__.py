"""The commands that query a fitted model: tables in, data frames out."""
