"""The parts of `build.py`: the stages that all systems share, and one module for each system."""
