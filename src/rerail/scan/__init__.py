"""Failures in logs.

`files` finds and opens them, `layouts` cuts a file into records, and `formats` turns records into replies. One
process does all that, in order. `workers` spreads the costly part, `judge`, and `tally` adds up what comes back.
"""
