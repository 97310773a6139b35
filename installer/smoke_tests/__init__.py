"""The smoke tests that `smoke_test.py` runs."""
