"""The experiments. Each changes one thing, and confirms a difference on fresh trials before it names a cause."""
