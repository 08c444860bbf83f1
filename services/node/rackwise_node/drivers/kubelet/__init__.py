"""The DRA plugin: how a kubelet gets the devices that were booked for its pods."""
