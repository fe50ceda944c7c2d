"""The running door: microphone, loop, relay and MQTT. Import from its modules."""
