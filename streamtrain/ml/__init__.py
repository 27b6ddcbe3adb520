"""The public Spark ML estimators and models. Saved pipelines name these modules."""
