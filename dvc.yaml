# check, and then for each study:
# locate ─ fetch ─ generate ─┬─ judge ────┬─ outcomes ─┬─ quality ──┬─ select ─ index
#                            └─ features ─┘            ├─ crossfit ─┤
#                                                      └─ paper ────┘
# A stage takes a second to start, so a quick step shares the stage of the one that follows it.
# DVC follows no imports, so `fingerprint` does: it writes a file for the code of each step, and for
# the prompts of each study. `persist` keeps what was paid for or pulled while its stage reruns.
stages:
  check:  # first, so that a wrong parameter stops everything
    cmd: regime stage check
    params:
      - params.yaml:

  fingerprint:
    cmd: regime stage fingerprint
    deps:
      - src/regime
      - prompts
      - labeling/rubric-correctness.md
      - labeling/rubric-image.md
      - labeling/rubric-text.md
    params: [run, judge, models, studies, serving]
    outs:
      - data/fingerprints

  locate:
    foreach: ${run}
    do:
      cmd: regime stage locate ${item}
      deps:
        - data/fingerprints/code/locate.json
      params:
        - studies.${item}
      outs:
        - data/work/${item}/source: {cache: false, persist: true}

  fetch:
    foreach: ${run}
    do:
      cmd: regime stage fetch ${item}
      deps:
        - data/work/${item}/source
        - data/fingerprints/code/fetch.json
        - data/fingerprints/studies/${item}/code.json
      params:
        - models
        - studies.${item}
      outs:
        - data/work/${item}/raw: {persist: true}

  generate:
    foreach: ${run}
    do:
      cmd: regime stage generate ${item}
      deps:
        - data/work/${item}/raw
        - data/fingerprints/code/generate.json
        - data/fingerprints/studies/${item}/code.json
        - data/fingerprints/studies/${item}/generate.json
      params:
        - models
        - studies.${item}
      outs:
        - data/work/${item}/generations.parquet: {persist: true}
        - data/work/${item}/replies/generate: {persist: true}

  judge:
    foreach: ${run}
    do:
      cmd: regime stage judge ${item}
      deps:
        - data/work/${item}/raw
        - data/work/${item}/generations.parquet
        - data/fingerprints/code/judge.json
        - data/fingerprints/studies/${item}/code.json
        - data/fingerprints/studies/${item}/judge.json
      params:
        - models
        - studies.${item}
      outs:
        - data/work/${item}/judgements.parquet: {persist: true}
        - data/work/${item}/judges: {persist: true}
        - data/work/${item}/replies/judge: {persist: true}

  features:
    foreach: ${run}
    do:
      cmd: regime stage features ${item}
      deps:
        - data/work/${item}/raw
        - data/work/${item}/generations.parquet
        - data/fingerprints/code/features.json
        - data/fingerprints/studies/${item}/code.json
      params:
        - models
        - studies.${item}
      outs:
        - data/work/${item}/features.parquet: {persist: true}
        - data/work/${item}/replies/features: {persist: true}

  outcomes:
    foreach: ${run}
    do:
      cmd: regime stage labels,outcomes,compare_judges ${item}
      deps:
        - data/work/${item}/generations.parquet
        - data/work/${item}/judgements.parquet
        - data/work/${item}/judges
        - data/work/${item}/features.parquet
        - data/work/${item}/raw
        - labeling
        - data/fingerprints/code/labels.json
        - data/fingerprints/code/outcomes.json
        - data/fingerprints/code/compare_judges.json
        - data/fingerprints/studies/${item}/code.json
        - data/fingerprints/studies/${item}/generate.json
        - data/fingerprints/studies/${item}/judge.json
      params:
        - judge
        - models
        - studies.${item}
      outs:
        - data/work/${item}/labels.parquet
        - data/work/${item}/outcomes.parquet
        - reports/${item}/judges.json: {cache: false}

  quality:
    foreach: ${run}
    do:
      cmd: regime stage quality ${item}
      deps:
        - data/work/${item}/generations.parquet
        - data/work/${item}/judgements.parquet
        - data/work/${item}/outcomes.parquet
        - data/fingerprints/code/quality.json
      outs:
        - data/work/${item}/quality.json

  crossfit:
    foreach: ${run}
    do:
      cmd: regime stage crossfit ${item}
      deps:
        - data/work/${item}/outcomes.parquet
        - data/fingerprints/code/crossfit.json
      outs:
        - data/work/${item}/crossfit.parquet
        - data/work/${item}/measurements.parquet

  paper:
    foreach: ${run}
    do:
      cmd: regime stage paper ${item}
      deps:
        - data/work/${item}/outcomes.parquet
        - families
        - data/fingerprints/code/paper.json
      params: [loss, paper]
      outs:
        - reports/${item}/paper/verdict.json: {cache: false}

  select:  # with its report, so that no experiment has new metrics beside old plots
    foreach: ${run}
    do:
      cmd: regime stage losses,select,metrics,audit,report ${item}
      deps:
        - data/work/${item}/outcomes.parquet
        - data/work/${item}/judgements.parquet
        - data/work/${item}/quality.json
        - data/work/${item}/crossfit.parquet
        - data/work/${item}/measurements.parquet
        - reports/${item}/paper/verdict.json
        - reports/${item}/judges.json
        - labeling
        - data/fingerprints/code/losses.json
        - data/fingerprints/code/select.json
        - data/fingerprints/code/metrics.json
        - data/fingerprints/code/audit.json
        - data/fingerprints/code/report.json
      params:
        - loss
        - select
        - studies.${item}
      outs:
        - data/work/${item}/losses.parquet
        - data/work/${item}/curves.json
        - data/work/${item}/decisions.parquet
        - reports/${item}/verdict.json: {cache: false}
        - reports/${item}/controller.json: {cache: false}
        - reports/${item}/audit.json: {cache: false}
        - reports/${item}/report.html: {cache: false}
        - data/summary/${item}.json: {cache: false}
      metrics:
        - reports/${item}/metrics.json: {cache: false}
      plots:
        - reports/${item}/plots/frontier.csv:
            {cache: false, template: scatter, x: cost, y: quality_loss, title: Cost against loss before cost}
        - reports/${item}/plots/learning.csv:
            {cache: false, template: linear, x: rows, y: estimate, y_label: gain, title: Gain against training rows}

  synthetics:
    foreach: ${synthetics}
    do:
      cmd: regime stage synthetics ${item}
      deps:
        - data/fingerprints/code/synthetics.json
      outs:
        - reports/synthetics/${item}.json: {cache: false}
        - reports/synthetics/${item}.svg: {cache: false}

  index:
    cmd: regime stage index
    deps:
      - data/summary
      - reports/synthetics
      - data/fingerprints/code/index.json
      # These, with `paper` and `select`, decide whether a sweep is out of date.
      - data/fingerprints/code/paper.json
      - data/fingerprints/code/select.json
      - families
    params: [run, synthetics, paper, select]
    outs:
      - reports/index.html: {cache: false}
      - reports/paper: {cache: false, persist: true}  # a sweep adds Table 7 to it
