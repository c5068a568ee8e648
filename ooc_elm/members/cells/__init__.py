"""The cells member: a router sends each row to one of many small kernel models."""
