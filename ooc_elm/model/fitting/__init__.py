"""A fresh model from rows that are open, which both training and a refit ask for."""
