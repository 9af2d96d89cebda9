"""OSCAR (arXiv 2605.17757): keys and values rotated, clipped and stored in a few bits, between exact windows."""
