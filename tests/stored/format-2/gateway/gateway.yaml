controller: live/controller.json
models:
  small: {name: small, base_url: "http://127.0.0.1:8081", price: [0.1, 0.4]}
  medium: {name: medium, base_url: "http://127.0.0.1:8081", price: [0.4, 1.6]}
  large: {name: large, base_url: "http://127.0.0.1:8081", price: [2.5, 10]}
  grader: {name: grader, base_url: "http://127.0.0.1:8081", price: [0.1, 0.4]}
fallback: large
log: log/
sample: 70%
keep_text: sampled
grader: grader
max_grading_spend: 2
limits: {timeout: 30}
