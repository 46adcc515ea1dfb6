"""Parameters and stage functions: the only code that knows the project's paths."""
