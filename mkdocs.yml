site_name: Roost
use_directory_urls: false
strict: true
hooks: [tools/site_hooks.py]

theme:
  name: readthedocs
  # It would be loaded from another site. Pygments colours the code instead.
  highlightjs: false
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      # Anchors as GitHub makes them, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: |
  /examples/

nav:
  - index.md
  - tutorial.md
  - coming-from.md
  - Guides:
      - guides/data-job.md
      - guides/endpoint.md
      - guides/background-work.md
      - guides/notebook.md
      - guides/cluster.md
  - The five decisions:
      - decisions/nodes.md
      - decisions/warmth.md
      - decisions/cores.md
      - decisions/shares.md
      - decisions/split.md
  - Reference:
      - reference/sdk.md
      - reference/commands.md
      - reference/apps.md
      - reference/functions.md
      - reference/calls.md
      - reference/values.md
      - reference/scripts.md
      - reference/web.md
      - reference/components.md
      - reference/named.md
      - reference/plans.md
      - reference/workers.md
      - reference/dashboard.md
      - reference/http.md
      - reference/openwhisk.md
      - reference/simulators.md
      - reference/files.md
      - reference/limits.md
  - Operations:
      - operations/server.md
      - operations/cluster.md
      - operations/s3.md
      - operations/docker.md
      - operations/gpus.md
      - operations/monitoring.md
  - The project:
      - benchmarks.md
      - architecture.md
      - CHANGELOG.md
