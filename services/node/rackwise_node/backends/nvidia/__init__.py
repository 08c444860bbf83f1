"""NVIDIA cards: through NVML, or else nvidia-smi, or else the files of the driver in /proc."""
