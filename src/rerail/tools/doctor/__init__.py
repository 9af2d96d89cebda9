"""Finds the cause of bad output, by experiment and by reading files."""
