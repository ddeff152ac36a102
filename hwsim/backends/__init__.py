"""Interchangeable ways to run a checkpoint. All give the same bits."""
