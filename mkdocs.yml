site_name: streamtrain
site_description: Keeps an XGBoost fraud model fresh from Kafka
strict: true
theme:
  name: mkdocs
  highlightjs: false # It would be fetched from another site.
  user_color_mode_toggle: true
  color_mode: auto
plugins: [search]
hooks: [docs/root_pages.py]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Begin: [tutorial.md, concepts.md, glossary.md, alternatives.md]
  - Your data: [connecting.md, init.md, records.md, models.md]
  - Learning: [entities.md, aggregates.md, learning.md]
  - Deciding: [serving.md, decisions.md, attacks.md, console.md, expressions.md, audit.md]
  - Running: [monitoring.md, operations.md, kubernetes.md, runbook.md]
  - From code: [python.md, estimators.md, from-scala.md]
  - Reference: [config.md, commands.md, metrics.md, limits.md, benchmarks.md]
  - The project: [architecture.md, contributing.md, changelog.md]
