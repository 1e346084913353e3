"""Generate an initial site file from history files: discover the channels and infer their roles."""
