"""What a model is used for. Each task has its data, its way of running it, and its metric."""
