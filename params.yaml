format: 1

run: [synthetic, shapes]  # the studies that `dvc repro` runs
synthetics: [bernstein, phases, prior]  # the paper's controlled experiments E.1 to E.3

loss:  # loss = correct × (1 − correctness) + risk × semantic risk + cost × cost
  correct: 1.0
  risk: 1.0
  cost: 0.05

select:
  delta: 0.05  # certify with 1 − delta confidence
  # A goal takes the place of the weights above. Set one of these two:
  max_drop: null  # the least bill, losing at most this much accuracy, such as 0.01
  budget: null  # the most accuracy, within this share of the bill, such as 0.4
  baseline: null  # the action that a goal compares with; null is the most accurate
  protect: null  # floors for segments, such as ["input.category=law:1%"], or "input.category:5%" for each
  max_latency: null  # 95% of requests are answered by then, such as 4s; or p50=1.5s
  best_guess: false  # deliver a better controller that is not certified to meet the goal
  cost_unit: null  # the dollars that a cost of 1 stands for, if the table does not say
  steps: 3  # the most decisions for one input
  trust: []  # signals to use though they look like leaks

paper:  # the paper's protocol, run beside the default one
  enabled: true
  auto_pick: false  # strict nested selection (Appendix F.3); slow
  baselines: false  # learning-to-defer baselines (Table 5)
  cart: false  # CART routers (Table 6)
  coverages: false  # the prediction at q = 0.2, 0.3 and 0.4
  families: {}  # scikit-learn regressors that join the pool; see docs/reference/pipeline.md
  #   knn: {estimator: sklearn.neighbors.KNeighborsRegressor, params: {n_neighbors: 25}}

cluster: null  # a Dask scheduler for the paper's folds, such as tcp://scheduler:8786; no result depends on it

judge:
  unscored: 0.5  # the risk of an answer whose verdict is unusable
  # To try, as in `dvc exp run -S judge.rubric=prompts/strict.md`; see docs/reference/judges.md
  model: null  # an entry of `models:`, in place of a study's grader, or else of its judge
  rubric: null  # a file in prompts/, or the text, for that same model; people still see labeling/'s
  risk_rubric: null  # for the judge of a study that has a grader too

models: {}  # the models that studies name; see docs/reference/studies.md
#   small: {name: gpt-6-luna, base_url: https://api.openai.com/v1, api_key_env: OPENAI_API_KEY, options: {reasoning_effort: none}}

studies:
  synthetic: {rows: 400, seed: 42}
  shapes: {source: data/bundled/shapes/questions.jsonl}
  sms_spam:
    source: https://archive.ics.uci.edu/static/public/228/sms+spam+collection.zip
  folio:
    source: hf://datasets/tasksource/folio/folio_v2_validation.jsonl
  hallusionbench:
    source: hf://datasets/lmms-lab-encoder/HallusionBench/data/image-00000-of-00001.parquet
  aokvqa:
    source: hf://datasets/HuggingFaceM4/A-OKVQA/data/validation-*.parquet
  textvqa:
    source: https://dl.fbaipublicfiles.com/textvqa/data
  # mine: {kind: table, source: path/to/outcomes.csv}
  # mine: {kind: questions, source: path/to/questions.jsonl, candidates: [small, large], scorer: {grader: large}, max_spend: 20}

serving:  # an argument that changes replies, such as --quantization, asks again; see docs/reference/models.md
  endpoints: {}  # a model's name to its server's address; without one, `vllm serve` is started
  arguments:
    OpenGVLab/InternVL2_5-8B: [--trust-remote-code]
