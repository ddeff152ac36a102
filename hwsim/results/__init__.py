"""results.json: its records, how several are merged, and the folder that holds them."""
