format: 1

version: 0.1.0 # change it after an upgrade, to rerun the stages
run: [mine]               # the studies that `dvc repro` runs
synthetics: []                          # the paper's controlled experiments E.1 to E.3

loss:  # loss = correct × (1 − correctness) + risk × semantic risk + cost × cost
  correct: 1.0
  risk: 1.0
  cost: 0.05

select:
  delta: 0.05  # certify with 1 − delta confidence
  # A goal takes the place of the weights above. Set one of these two:
  max_drop: 0.15  # the least bill, losing at most this much accuracy, such as 0.01
  budget:       # the most accuracy, within this share of the bill, such as 0.4
  baseline:       # the action that a goal compares with; null is the most accurate
  best_guess: false  # deliver a better controller that is not certified to meet the goal
  cost_unit:       # the dollars that a cost of 1 stands for, if the table does not say
  steps: 3  # the most decisions for one input

paper:  # the paper's protocol, run beside the default one
  enabled: false
  auto_pick: false  # strict nested selection (Appendix F.3); slow
  baselines: false  # learning-to-defer baselines (Table 5)
  cart: false  # CART routers (Table 6)
  coverages: false  # the prediction at q = 0.2, 0.3 and 0.4

judge:
  unscored: 0.5  # the risk of an answer whose verdict is unusable

models:     # the models that studies name; see docs/studies.md
#   small: {name: gpt-4o-mini, base_url: https://api.openai.com/v1, api_key_env: OPENAI_API_KEY, price: [0.15, 0.6]}

  small:
    name: small
    price:
    - 0.1
    - 0.4
  medium:
    name: medium
    price:
    - 0.4
    - 1.6
  large:
    name: large
    price:
    - 2.5
    - 10
  grader:
    name: grader
    price:
    - 0.1
    - 0.4
studies:
  mine:
    kind: questions
    source: questions.jsonl
    scorer:
      grader: grader
    candidates:
    - small
    - large
    max_spend: 20
serving:  # no stage depends on this block; see docs/serving.md
  command:
  - no-such-server
  - '{model}'
  - '{port}'
  endpoints: {}
