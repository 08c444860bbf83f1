"""The GPUs of a Mac, through system_profiler and sysctl."""
