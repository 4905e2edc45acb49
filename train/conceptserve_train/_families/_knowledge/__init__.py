"""Families that are built on what an expert states: rules, or a graph of causes."""
