"""What is particular to NVIDIA's cards: their types, MIG, mixed sizes, and NVML."""
