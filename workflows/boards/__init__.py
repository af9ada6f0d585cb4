"""Deploys to boards, reads their state and measures on them, over ssh.

The modules in `agent/` and the two shell scripts run on the board. The others run on the workstation.
"""
