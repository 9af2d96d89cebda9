"""One adapter for each engine: it turns a retry into a request, and knows how to abort one. It does no I/O."""
