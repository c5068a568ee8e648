"""The ways to make a hidden layer, one file each."""
