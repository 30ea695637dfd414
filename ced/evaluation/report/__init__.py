"""Figures as tables, a plot and a page."""
