"""The steps of DVC's stages. Each is a module with a `run(project, study)`."""
