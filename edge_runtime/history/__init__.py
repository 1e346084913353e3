"""The reader for history files and manual round spreadsheets, shared by the trainer and the gateway."""
