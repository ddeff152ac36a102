"""Language modelling, scored by perplexity."""
