# A gateway with its pilot beside it. docs/guides/operate.md says how to run it.
name: regime

x-shared: &shared
  # One user for both, since the log is readable by its owner alone. It must own REGIME_DIR.
  user: ${REGIME_USER:-1000:1000}
  # The folder, and not the file alone, so that an edit which replaces gateway.yaml is seen.
  volumes:
    - ${REGIME_DIR:?name the folder that holds gateway.yaml}:/gateway
  # REGIME_API_KEY, and the keys of the models.
  env_file: ${REGIME_DIR}/keys.env
  restart: unless-stopped
  init: true

services:
  gateway:
    <<: *shared
    build: {context: .., target: gateway}
    ports: ["127.0.0.1:8080:8080"]
    stop_grace_period: 30s # more than limits.drain

  pilot:
    <<: *shared
    build: {context: .., target: pilot}
    healthcheck:
      # A look may take minutes, when it learns or has a backlog to grade.
      test:
        - CMD
        - python
        - -c
        - import os, sys, time; sys.exit(time.time() - os.path.getmtime('regime-out/pilot.json') > 600)
      interval: 1m
      start_period: 5m
