"""The linear member: a model of the raw features."""
