"""Classifying a text or a pair of texts, scored by accuracy."""
