"""What the benches replay: stimulus for each top level, with the golden model's answers."""
