site_name: modelavg
site_description: Frequentist model averaging for Python
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            show_root_heading: true
            show_source: false
            members_order: source
markdown_extensions:
  - tables
  - fenced_code
  - toc
nav:
  - Tutorial: index.md
  - Worked examples: examples.md
  - Using it:
      - Data and formulas: data.md
      - Families, links and weights: families.md
      - Fixed effects: fixed-effects.md
      - Choosing a method: methods.md
      - Intervals and reports: intervals.md
      - Saving: saving.md
      - The command line: command-line.md
      - scikit-learn: scikit-learn.md
      - Dask: dask.md
      - Coming from MuMIn and statsmodels: migrating.md
  - Other models:
      - Cox regression: cox.md
      - Smooth parts: smooth.md
      - Measurement error: measurement-error.md
      - Missing covariates: missing.md
  - Evidence:
      - Mathematics and accuracy: mathematics.md
      - Performance: performance.md
      - League table: league.md
      - Reproducing the paper: reproduction.md
  - API: api.md
  - Architecture: architecture.md
