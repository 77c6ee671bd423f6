# Zensical reads this file.
site_name: exactaug
use_directory_urls: false
exclude_docs: "*.py*"
theme:
  font: false
validation:
  invalid_links: true
  invalid_link_anchors: true
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/api_reference.py]
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            filters: ["!^_"]
nav:
  - index.md
  - tutorial.md
  - Guides:
      - training.md
      - seeds.md
      - performance.md
      - samples.md
      - values.md
      - decoding-once.md
      - recipes.md
      - albumentations.md
      - mixing.md
      - detection.md
      - object-recipes.md
      - few-labels.md
      - tuning.md
      - photographs.md
      - large-data.md
      - moments.md
      - networks.md
      - command.md
  - Reference:
      - stages.md
      - gallery.md
      - api.md
      - mathematics.md
      - speed.md
      - accuracy.md
      - architecture.md
  - Experiments:
      - experiments/draws-needed.md
      - experiments/convergence.md
      - experiments/alignment.md
      - experiments/taylor.md
      - experiments/views-per-step.md
      - experiments/loss-noise.md
