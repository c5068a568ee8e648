"""A trained model: predicting, updating, scoring, and its file."""
