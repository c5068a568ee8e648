"""Changing a trained model: update, forget and merge."""
