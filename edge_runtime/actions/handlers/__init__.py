"""The handlers of the actions. Each runs in a transaction, and changes nothing if it raises DamsightError."""
