"""Spark ML estimators on xgboost4j-spark, and the engine that fits through them."""
