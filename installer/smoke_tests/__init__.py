"""What `smoke_test.py` is made of."""
