"""One module a step of a DVC stage, each with a `run(project, study)`."""
