"""Reports as one HTML file each, with their figures as CSV: a model's evaluation, and the periodic report."""
