"""What `build.py` is made of: the stages that all systems share, and one module for each system."""
