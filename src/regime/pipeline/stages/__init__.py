"""One module a DVC stage, each with a `run(project, study)`."""
