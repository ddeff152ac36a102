"""Translation, scored by BLEU."""
