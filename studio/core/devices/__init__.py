"""Where an artifact runs: targets, processors and devices."""
