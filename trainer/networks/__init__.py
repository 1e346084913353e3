"""What all of damsight's networks share: the device, seeding and the training loop."""
