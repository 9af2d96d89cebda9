"""The proxy as a service: what it records, its own paths, its health and its processes."""
