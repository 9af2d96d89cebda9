"""`rerail audit`: lets a server generate, scores the same tokens again, and compares the probabilities."""
