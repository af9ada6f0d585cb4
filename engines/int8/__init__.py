"""Reads INT8 model files, and prepares them for the CPU."""
