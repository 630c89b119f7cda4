"""SCALE-Sim's files: topologies as models, and configurations as targets."""
