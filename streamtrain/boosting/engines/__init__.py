"""Where a fit runs: in this process, on xgboost4j-spark or on Python workers."""
