"""A calibration set against real traffic, and a better set drawn from that traffic."""
