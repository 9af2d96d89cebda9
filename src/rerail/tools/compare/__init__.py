"""One workload sent to several arms, and what can honestly be said of their rates."""
