"""How a node's watts are divided among its cards now."""

from rackwise.v1.power_sharing_pb2 import CardPower, NodePower
from rackwise_scheduler.planner import DeviceFacts, NodeFacts, floor_of, measured_node_watts, shares_power
from rackwise_scheduler.state.state import State


def node_power(state: State, node: NodeFacts) -> NodePower:
    watts, is_estimate = measured_node_watts(state.fleet, node, state.power.limit_of)
    return NodePower(
        node=node.name,
        draw_watts=watts,
        estimated=is_estimate,
        used_watts=state.fleet.draw.of_node(node),
        cards=[_card_power(state, device) for device in node.devices if not device.retired],
    )


def _card_power(state: State, device: DeviceFacts) -> CardPower:
    shares, reading = state.fleet.usage.shares.get(device.uuid, ()), state.fleet.draw.gpu_readings.get(device.uuid)
    cap_watts = min((share.cap_watts for share in shares if share.cap_watts), default=device.power_limit_watts)
    return CardPower(
        device_uuid=device.uuid,
        draw_watts=reading.watts if reading and not reading.silent else None,
        limit_watts=state.power.limit_of(device.uuid) or cap_watts,
        own_limit_watts=device.power_limit_watts,
        floor_watts=floor_of(device, shares) if shares_power(device, shares) else None,
        held_back=state.power.is_held_back(device.uuid),
    )
