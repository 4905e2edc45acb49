"""Families with a variational autoencoder inside."""
