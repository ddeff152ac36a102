"""What a command works on when it is told nothing."""

MODEL = "google-t5/t5-small"
PAIR = "en-de"
WIDTHS = (6, 8, 10, 12)
NEW_TOKENS = 32
TRACED_NEW_TOKENS = 4
SWEEP_FOLDER = "out/sweep"
SEARCH_FOLDER = "out/search"
CHARACTERIZED_WIDTHS = (4, 6, 8, 12, 16)
ACCELERATOR_WIDTHS = (8,)
