"""Failures in logs.

`files` finds and opens them, `layouts` cuts a file into records, and `formats` turns records into replies. One
process goes through them in order. `workers` run `judge` on batches, and `tally` adds up what comes back.
"""
