"""The paper's controlled experiments, and weight sweeps."""
