"""From rows to hidden-node outputs H."""
