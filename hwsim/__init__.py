"""Co-design of Transformer accelerators."""
