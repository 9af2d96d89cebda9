"""Rates, intervals and the four output formats, for every command that reports. Importing it loads nothing heavy."""

from rerail.report.document import (
    Block,
    Excerpt,
    Heading,
    IntervalChart,
    RateChart,
    Report,
    Sentence,
    ShareChart,
    Table,
)
from rerail.report.formats import Format, render
from rerail.report.lengths import BUCKETS, bucket_of
from rerail.report.rates import Rate
from rerail.report.words import counted, percent, printable

__all__ = [
    "BUCKETS",
    "Block",
    "Excerpt",
    "Format",
    "Heading",
    "IntervalChart",
    "Rate",
    "RateChart",
    "Report",
    "Sentence",
    "ShareChart",
    "Table",
    "bucket_of",
    "counted",
    "percent",
    "printable",
    "render",
]
