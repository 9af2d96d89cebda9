"""What goes wrong with tool calls: one is left as text, breaks its schema, or is made over and over."""
