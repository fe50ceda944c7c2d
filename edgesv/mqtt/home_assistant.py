"""The door as one device in Home Assistant, by MQTT discovery."""

from .. import __version__
from .broker import MqttSettings

# Home Assistant shows an entity's last event again after any outage, so that is never left to be a decision.
IDLE = {"event_type": "idle", "unlock": False}


def discovery(settings: MqttSettings) -> dict[str, dict[str, object]]:
    """Each entity's topic and payload."""
    unique, topic = f"edgesv_{settings.id}", f"edgesv/{settings.id}"

    def showing(name: str, value: str, attributes: str) -> dict[str, object]:
        return {
            "name": name,
            "state_topic": f"{topic}/state",
            "value_template": f"{{{{ {value} }}}}",
            "json_attributes_topic": f"{topic}/state",
            "json_attributes_template": f"{{{{ {attributes} | tojson }}}}",
        }

    event_types = ["accept", "reject", "retry", IDLE["event_type"]]
    entities: dict[tuple[str, str], dict[str, object]] = {
        ("event", unique): {"name": "Voice", "state_topic": f"{topic}/entity", "event_types": event_types},
        ("sensor", f"{unique}_last_person"): showing(
            "Last person", "value_json.last_person.name", "value_json.last_person"
        ),
        ("binary_sensor", f"{unique}_microphone"): showing(
            "Microphone", "'OFF' if value_json.microphone.ok else 'ON'", "value_json.microphone"
        )
        | {"device_class": "problem"},
        ("sensor", f"{unique}_lock_outs"): showing(
            "Lock-outs", "value_json.lock_outs.count", "value_json.lock_outs"
        )
        | {"state_class": "measurement"},
    }
    shared = {
        "availability_topic": f"{topic}/status",
        "origin": {"name": "edgesv", "sw_version": __version__},
        "device": {
            "identifiers": [unique],
            "name": settings.id,
            "model": "edgesv",
            "sw_version": __version__,
        },
    }
    return {
        f"{settings.discovery_prefix}/{kind}/{own}/config": entity | shared | {"unique_id": own}
        for (kind, own), entity in entities.items()
    }
