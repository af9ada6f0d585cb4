"""What a workstation runs on a board, as: python -m fruitjet.workflows.boards.agent VERB"""
