"""The service loop that a gateway and a hub share, with its database supervisor and control socket."""
