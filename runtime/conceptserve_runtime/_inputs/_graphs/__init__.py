"""Graphs: reading networkx's node-link JSON, the encoder's array, and a drawing."""
