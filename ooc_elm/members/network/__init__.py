"""The network member: a hidden layer that is learned from the target, and then frozen."""
