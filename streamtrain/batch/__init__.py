"""The work of one-off commands: `fit`, `backfill`, `import`, `score`, `explain` and the lists."""
