"""The node's calls to the control plane. One uplink serves all the nodes of a process."""
