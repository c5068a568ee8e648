"""The story in order: draw, tune, build the layer, accumulate, solve."""
