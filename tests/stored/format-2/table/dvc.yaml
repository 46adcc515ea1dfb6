stages:
  locate:
    foreach: ${run}
    do:
      cmd: regime stage locate ${item}
      deps: []
      params:
      - studies.${item}
      - version
      outs:
      - data/work/${item}/source:
          cache: false
          persist: true
  fetch:
    foreach: ${run}
    do:
      cmd: regime stage fetch ${item}
      deps:
      - data/work/${item}/source
      params:
      - studies.${item}
      - version
      outs:
      - data/work/${item}/raw
  generate:
    foreach: ${run}
    do:
      cmd: regime stage generate ${item}
      deps:
      - data/work/${item}/raw
      - prompts
      params:
      - models
      - studies.${item}
      - version
      outs:
      - data/work/${item}/generations.parquet
  judge:
    foreach: ${run}
    do:
      cmd: regime stage judge ${item}
      deps:
      - data/work/${item}/raw
      - data/work/${item}/generations.parquet
      - prompts
      - labeling/rubric-correctness.md
      - labeling/rubric-image.md
      - labeling/rubric-text.md
      params:
      - models
      - studies.${item}
      - version
      outs:
      - data/work/${item}/judgements.parquet
  features:
    foreach: ${run}
    do:
      cmd: regime stage features ${item}
      deps:
      - data/work/${item}/raw
      - data/work/${item}/generations.parquet
      params:
      - models
      - studies.${item}
      - version
      outs:
      - data/work/${item}/features.parquet
  labels:
    foreach: ${run}
    do:
      cmd: regime stage labels ${item}
      deps:
      - data/work/${item}/judgements.parquet
      - labeling
      outs:
      - data/work/${item}/labels.parquet
      params:
      - version
  outcomes:
    foreach: ${run}
    do:
      cmd: regime stage outcomes ${item}
      deps:
      - data/work/${item}/generations.parquet
      - data/work/${item}/judgements.parquet
      - data/work/${item}/features.parquet
      - data/work/${item}/labels.parquet
      params:
      - judge
      - models
      - studies.${item}
      - version
      outs:
      - data/work/${item}/outcomes.parquet
  quality:
    foreach: ${run}
    do:
      cmd: regime stage quality ${item}
      deps:
      - data/work/${item}/generations.parquet
      - data/work/${item}/judgements.parquet
      - data/work/${item}/outcomes.parquet
      outs:
      - data/work/${item}/quality.json
      params:
      - version
  crossfit:
    foreach: ${run}
    do:
      cmd: regime stage crossfit ${item}
      deps:
      - data/work/${item}/outcomes.parquet
      outs:
      - data/work/${item}/crossfit.parquet
      - data/work/${item}/measurements.parquet
      params:
      - version
  losses:
    foreach: ${run}
    do:
      cmd: regime stage losses ${item}
      deps:
      - data/work/${item}/outcomes.parquet
      params:
      - loss
      - version
      outs:
      - data/work/${item}/losses.parquet
  select:
    foreach: ${run}
    do:
      cmd: regime stage select ${item}
      deps:
      - data/work/${item}/outcomes.parquet
      - data/work/${item}/crossfit.parquet
      - data/work/${item}/measurements.parquet
      - data/work/${item}/losses.parquet
      params:
      - select
      - version
      outs:
      - data/work/${item}/curves.json
      - data/work/${item}/decisions.parquet
      - reports/${item}/verdict.json:
          cache: false
      - reports/${item}/controller.json:
          cache: false
      metrics:
      - reports/${item}/metrics.json:
          cache: false
  paper:
    foreach: ${run}
    do:
      cmd: regime stage paper ${item}
      deps:
      - data/work/${item}/outcomes.parquet
      - data/work/${item}/losses.parquet
      params:
      - paper
      - version
      outs:
      - reports/${item}/paper/verdict.json:
          cache: false
  audit:
    foreach: ${run}
    do:
      cmd: regime stage audit ${item}
      deps:
      - data/work/${item}/judgements.parquet
      - data/work/${item}/decisions.parquet
      - reports/${item}/verdict.json
      - labeling
      params:
      - select
      - version
      outs:
      - reports/${item}/audit.json:
          cache: false
  report:
    foreach: ${run}
    do:
      cmd: regime stage report ${item}
      deps:
      - data/work/${item}/outcomes.parquet
      - data/work/${item}/curves.json
      - data/work/${item}/quality.json
      - reports/${item}/verdict.json
      - reports/${item}/paper/verdict.json
      - reports/${item}/audit.json
      outs:
      - reports/${item}/report.html:
          cache: false
      - data/summary/${item}.json:
          cache: false
      plots:
      - reports/${item}/plots/frontier.csv:
          cache: false
          template: scatter
          x: cost
          y: quality_loss
          title: Cost against loss before cost
      - reports/${item}/plots/learning.csv:
          cache: false
          template: linear
          x: rows
          y: estimate
          y_label: gain
          title: Gain against training rows
      params:
      - version
  index:
    cmd: regime stage index
    deps:
    - data/summary
    params:
    - run
    - synthetics
    - version
    outs:
    - reports/index.html:
        cache: false
