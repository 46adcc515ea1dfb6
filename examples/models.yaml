# For docs/guides/production-log.md, with the models of mock_world.py. Prices are dollars a million tokens, in and out.
models:
  small: {name: small, base_url: "http://127.0.0.1:8081", price: [0.1, 0.4]}
  medium: {name: medium, base_url: "http://127.0.0.1:8081", price: [0.4, 1.6]}
  large: {name: large, base_url: "http://127.0.0.1:8081", price: [2.5, 10]}
  judge: {name: grader, base_url: "http://127.0.0.1:8081", price: [0.1, 0.4]}
grader: judge
