"""Deploys to boards, reads their state and measures on them, over ssh."""
