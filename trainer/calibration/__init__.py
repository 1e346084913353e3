"""Calibrates each point's band and detector thresholds from its residuals."""
