format: 1

run: [synthetic]  # the studies that `dvc repro` runs
synthetics: [bernstein, phases, prior]  # the paper's controlled experiments E.1 to E.3

loss:  # loss = correct × (1 − correctness) + risk × semantic risk + cost × cost
  correct: 1.0
  risk: 1.0
  cost: 0.05

select:
  delta: 0.05  # certify with 1 − delta confidence

paper:  # the paper's protocol, run beside the default one
  enabled: true
  auto_pick: false  # strict nested selection (Appendix F.3); slow
  baselines: false  # learning-to-defer baselines (Table 5)
  cart: false  # CART routers (Table 6)
  coverages: false  # the prediction at q = 0.2, 0.3 and 0.4

judge:
  unscored: 0.5  # the risk of an answer whose verdict is unusable

studies:
  synthetic: {rows: 400, seed: 42}
