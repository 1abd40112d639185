"""What speed.py and breadth.py import. Nothing here is an experiment."""
