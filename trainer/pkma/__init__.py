"""Pearson k-medoids with multi-head attention, after the PKMA paper: the zones and the zone forecast."""
