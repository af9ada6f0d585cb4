"""The field log: which fruit were counted, in which row, when and where."""
