"""Anomaly statistics, their limits, what to learn from, episodes and explanations."""
