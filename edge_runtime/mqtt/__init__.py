"""MQTT connections that survive broker restarts and unreliable networks, driven by the caller's event loop."""
