"""The checkpoint formats, and the rebuilding of their modules on our blocks."""
