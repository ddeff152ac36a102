"""The integer network: its graph, its number formats, and the checkpoint that stores it."""
