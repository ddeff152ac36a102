"""Checks of hardware that hwsim did not write: vectors for it, its dumps, and its module."""
