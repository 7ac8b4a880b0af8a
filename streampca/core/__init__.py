"""Summaries, solving, the estimators and saving. Needs numpy and scipy only."""
