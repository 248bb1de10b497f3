site_name: paclti
theme: readthedocs
validation:
  anchors: warn
nav:
  - index.md
  - certificate.md
  - bayesian.md
  - engineering.md
  - forecasts.md
  - data.md
  - files.md
  - reference.md
  - api.md
  - mathematics.md
  - results.md
  - performance.md
  - architecture.md
  - Notebooks:
      - notebooks/1_first_certificate.ipynb
      - notebooks/2_the_papers_example.ipynb
      - notebooks/3_a_bayesian_workflow.ipynb
      - notebooks/4_your_own_model.ipynb
      - notebooks/5_a_real_record.ipynb
      - notebooks/6_latent_states.ipynb
plugins:
  - search
  - mkdocs-jupyter:
      cache: false
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 2
