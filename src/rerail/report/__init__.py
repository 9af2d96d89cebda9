"""Rates, intervals and the four output formats, for every command that reports. Importing it loads nothing heavy."""

from rerail.report.document import Block, Command, Excerpt, Heading, Plot, Report, Sentence, Table, rate_table, sections
from rerail.report.formats import Format, render
from rerail.report.lengths import BUCKETS, bucket_of
from rerail.report.rates import Rate
from rerail.report.words import counted, percent, printable

__all__ = [
    "BUCKETS",
    "Block",
    "Command",
    "Excerpt",
    "Format",
    "Heading",
    "Plot",
    "Rate",
    "Report",
    "Sentence",
    "Table",
    "bucket_of",
    "counted",
    "percent",
    "printable",
    "rate_table",
    "render",
    "sections",
]
