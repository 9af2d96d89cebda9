"""Decides what to hold, release, cut and retry. It works on neutral events, and knows no API, socket or clock."""
