site_name: featnet-tf
strict: true
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            filters: ["!^_"]
            heading_level: 3
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Guides:
      - data.md
      - labels.md
      - bias.md
      - histories.md
      - models.md
      - training.md
      - large-logs.md
      - search.md
      - explaining.md
      - serving.md
      - daily.md
      - recommend.md
      - recommenders.md
      - sklearn.md
      - layers.md
  - Measurements: [benchmarks.md, speed.md, paper.md]
  - api.md
  - design.md
