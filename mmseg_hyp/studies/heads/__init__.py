"""The comparison of heads that ``compare_heads`` runs. ``docs/head-study.md`` gives its design."""
