# For docs/guides/monitor.md, with the models of mock_world.py.
controller: live/controller.json
models:
  small: {name: small, base_url: "http://127.0.0.1:8081", price: [0.1, 0.4]}
  medium: {name: medium, base_url: "http://127.0.0.1:8081", price: [0.4, 1.6]}
  large: {name: large, base_url: "http://127.0.0.1:8081", price: [2.5, 10]}
  grader: {name: grader, base_url: "http://127.0.0.1:8081", price: [0.1, 0.4]}
fallback: large
grader: grader
sample: 1  # so that a few seconds tell; in production, 0.02 is usual
