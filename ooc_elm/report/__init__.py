"""A model's report as one HTML page. Only `plots` needs matplotlib."""
