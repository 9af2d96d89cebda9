"""A small inference engine of vLLM's shape: paged cache, shared prefixes, one batch for all requests."""
