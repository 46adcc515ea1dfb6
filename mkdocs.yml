site_name: Regime
site_description: Learn, certify, serve and watch a router for language models.
site_dir: regime-out/manual
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # or each page would fetch fonts from Google
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search

nav:
  - Start:
      - Contents: README.md
      - start/research.md
      - start/live-traffic.md
      - start/concepts.md
  - Guides:
      - Learn a controller:
          - guides/production-log.md
          - guides/evaluation-logs.md
          - guides/own-questions.md
          - guides/goals.md
      - Check the grades:
          - guides/audit.md
          - guides/judges.md
      - Do research:
          - guides/experiments.md
          - guides/reproduce.md
      - Deploy:
          - guides/serve.md
          - guides/python.md
          - guides/agents.md
          - guides/monitor.md
          - guides/operate.md
  - Reference:
      - Interfaces:
          - reference/commands.md
          - reference/settings.md
          - reference/python.md
          - reference/results.md
      - Data and goals:
          - reference/table.md
          - reference/importing.md
          - reference/questions.md
          - reference/traces.md
          - reference/selection.md
      - Studies:
          - reference/pipeline.md
          - reference/studies.md
          - reference/models.md
          - reference/prices.md
          - reference/grading.md
          - reference/paper.md
          - reference/gpu.md
      - People's labels:
          - reference/audit.md
          - reference/labelling.md
          - reference/judges.md
      - Live traffic:
          - reference/gateway.md
          - reference/protocols.md
          - reference/log.md
          - reference/operations.md
          - reference/pilot.md
          - reference/tasks.md
          - reference/monitor.md
  - Why it works:
      - why/method.md
      - why/certificate.md
      - why/audits.md
      - why/monitor.md
      - why/pilot.md
      - why/tasks.md
      - why/theory.md
      - why/benchmarks.md
      - why/tested.md
  - Contributing:
      - contributing/layout.md
      - contributing/tests.md
      - contributing/benchmark.md
      - contributing/constraint.md
      - contributing/extending.md
      - contributing/formats.md
      - contributing/manual.md
