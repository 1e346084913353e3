"""The linear HST path, fitted point by point."""
