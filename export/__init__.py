"""Export trained models, release them to gateways, and collect the gateways' data at the hub."""
