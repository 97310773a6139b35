"""Sets a checkout up, and builds the packaged installers."""
