"""The engine behind vLLM's HTTP API."""
