"""What a model is asked to get right: losses, metrics, decisions and blending."""
