"""Requests of our own to a server, and the verdict on each: what the doctor, comparisons and sweeps share."""
