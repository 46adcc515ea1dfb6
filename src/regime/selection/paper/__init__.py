"""The paper's protocol, for reproducing it."""
