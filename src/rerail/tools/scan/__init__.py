"""Failures in logs. One process reads the logs in order, workers judge batches, and `tally` adds up the verdicts."""
