"""Kubernetes' own contracts with a kubelet plugin. Their names and numbers are not ours to change."""
